//! Works out a service's command line from its systemd unit, and where each flag comes from.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::files;

#[derive(Debug, PartialEq, Eq)]
pub struct CommandLine {
    pub program: PathBuf,
    pub flags: Vec<Flag>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Flag {
    /// Without the dashes.
    pub name: String,
    pub value: Option<String>,
    pub file: String,
}

/// Text, and the file that it stands in.
#[derive(Clone)]
struct Sourced {
    text: String,
    file: String,
}

impl CommandLine {
    /// `unit` is the output of `systemctl cat`.
    pub fn on_host(unit: &str) -> Option<Self> {
        Self::of_unit(unit, |path| files::read_if_present(Path::new(path)).ok().flatten())
    }

    /// `read` gives an environment file, if it exists.
    pub fn of_unit(unit: &str, read: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let mut variables = HashMap::new();
        for setting in settings(unit, "Environment") {
            for assignment in words(&setting.text) {
                if let Some((name, value)) = assignment.split_once('=') {
                    variables
                        .insert(name.to_owned(), Sourced { text: value.into(), file: setting.file.clone() });
                }
            }
        }
        for setting in settings(unit, "EnvironmentFile") {
            let file = setting.text.trim_start_matches('-');
            for (name, text) in assignments(&read(file).unwrap_or_default()) {
                variables.insert(name, Sourced { text, file: file.to_owned() });
            }
        }

        let start = settings(unit, "ExecStart").pop()?;
        let mut arguments =
            words(&start.text).into_iter().flat_map(|word| expand(word, &start.file, &variables));
        let program = arguments.next()?.text.trim_start_matches(['-', '+', '!', ':']).into();
        Some(Self { program, flags: flags(arguments) })
    }

    /// The last value given, as the program would take it.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.flags.iter().rfind(|flag| flag.name == name)?.value.as_deref()
    }
}

/// The files that the output of `systemctl cat` was read from.
pub fn files_of(unit: &str) -> Vec<PathBuf> {
    let first_lines = unit.split("\n\n").filter_map(|part| part.trim_start().lines().next());
    first_lines.filter(|line| line.starts_with("# /")).map(|line| line[2..].into()).collect()
}

/// The values of one key across the unit and its drop-ins. An empty value drops those before it.
fn settings(unit: &str, key: &str) -> Vec<Sourced> {
    let (mut found, mut file, mut line, mut after_blank) = (Vec::new(), "", String::new(), true);
    for text in unit.lines().map(str::trim) {
        if after_blank && text.starts_with("# /") {
            file = &text[2..];
        }
        after_blank = text.is_empty();
        if text.starts_with(['#', ';']) {
            continue;
        }
        if let Some(continued) = text.strip_suffix('\\') {
            line.extend([continued, " "]);
            continue;
        }
        line.push_str(text);
        match line.split_once('=').filter(|(name, _)| name.trim() == key).map(|(_, value)| value.trim()) {
            Some("") => found.clear(),
            Some(value) => found.push(Sourced { text: value.to_owned(), file: file.to_owned() }),
            None => {}
        }
        line.clear();
    }
    found
}

/// The variables of an environment file, whose quoted values may span lines.
fn assignments(file: &str) -> Vec<(String, String)> {
    let file = file.replace("\\\n", "");
    let (mut found, mut lines) = (Vec::new(), file.lines());
    while let Some(line) = lines.next() {
        let Some((name, value)) = line.split_once('=').filter(|_| !line.trim().starts_with(['#', ';']))
        else {
            continue;
        };
        let mut value = value.trim().to_owned();
        if value.starts_with(['"', '\'']) {
            while shlex::split(&value).is_none()
                && let Some(more) = lines.next()
            {
                value.extend([" ", more]);
            }
            value = words(&value).join(" ");
        }
        found.push((name.trim().to_owned(), value));
    }
    found
}

fn words(text: &str) -> Vec<String> {
    shlex::split(text).unwrap_or_else(|| text.split_whitespace().map(str::to_owned).collect())
}

/// `$NAME` on its own becomes any number of words; `${NAME}` is replaced within one.
fn expand(word: String, file: &str, variables: &HashMap<String, Sourced>) -> Vec<Sourced> {
    if let Some(name) = word.strip_prefix('$').filter(|name| !name.starts_with('{')) {
        let Some(value) = variables.get(name) else { return Vec::new() };
        return words(&value.text)
            .into_iter()
            .map(|text| Sourced { text, file: value.file.clone() })
            .collect();
    }
    let text =
        variables.iter().fold(word, |word, (name, value)| word.replace(&format!("${{{name}}}"), &value.text));
    vec![Sourced { text, file: file.to_owned() }]
}

fn flags(arguments: impl Iterator<Item = Sourced>) -> Vec<Flag> {
    let (mut flags, mut arguments) = (Vec::new(), arguments.peekable());
    while let Some(Sourced { text, file }) = arguments.next() {
        let Some(flag) = text.strip_prefix("--") else { continue };
        let (name, value) = match flag.split_once('=') {
            Some((name, value)) => (name, Some(value.to_owned())),
            None => (flag, arguments.next_if(|next| !next.text.starts_with('-')).map(|next| next.text)),
        };
        // The kubelet reads an underscore as a dash.
        flags.push(Flag { name: name.replace('_', "-"), value, file });
    }
    flags
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIT: &str = r#"# /lib/systemd/system/kubelet.service
[Service]
ExecStart=/usr/bin/kubelet --replaced

# /etc/systemd/system/kubelet.service.d/10-kubeadm.conf
[Service]
Environment="CONFIG_ARGS=--config /c.yaml --kubeconfig=/k.conf" "EXTRA_ARGS=--overridden" IP=10.0.0.1
# Environment="CONFIG_ARGS=--commented-out"
EnvironmentFile=-/flags.env
EnvironmentFile=-/absent
EnvironmentFile=-/default
ExecStart=
ExecStart=/opt/bin/kubelet $CONFIG_ARGS \
  $KUBEADM_ARGS $EXTRA_ARGS $UNSET --node-ip=${IP}
"#;

    fn read(path: &str) -> Option<String> {
        match path {
            "/flags.env" => {
                Some("KUBEADM_ARGS=\"--max_pods=7\n  --runonce\"\nUNUSED=--never-passed\n".into())
            }
            "/default" => Some("#EXTRA_ARGS=--old\nEXTRA_ARGS=--v=2 \\\n --max-pods=9\n".into()),
            _ => None,
        }
    }

    #[test]
    fn only_flags_that_reach_the_kubelet_count() {
        let line = CommandLine::of_unit(UNIT, read).unwrap();
        let flags: Vec<_> =
            line.flags.iter().map(|flag| (&*flag.name, flag.file.rsplit('/').next().unwrap())).collect();
        assert_eq!(line.program, PathBuf::from("/opt/bin/kubelet"));
        assert_eq!(
            flags,
            [
                ("config", "10-kubeadm.conf"),
                ("kubeconfig", "10-kubeadm.conf"),
                ("max-pods", "flags.env"),
                ("runonce", "flags.env"),
                ("v", "default"),
                ("max-pods", "default"),
                ("node-ip", "10-kubeadm.conf"),
            ]
        );
    }

    #[test]
    fn values_are_the_last_given() {
        let line = CommandLine::of_unit(UNIT, read).unwrap();
        let values = ["config", "max-pods", "node-ip", "runonce"].map(|name| line.value(name));
        assert_eq!(values, [Some("/c.yaml"), Some("9"), Some("10.0.0.1"), None]);
    }

    #[test]
    fn a_unit_may_start_nothing() {
        assert_eq!(CommandLine::of_unit("ExecStart=/a\nExecStart=\n", read), None);
        assert_eq!(CommandLine::of_unit("ExecStart=$UNSET\n", read), None);
    }

    #[test]
    fn a_unit_names_its_files() {
        let files =
            ["/lib/systemd/system/kubelet.service", "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf"];
        assert_eq!(files_of(UNIT), files.map(PathBuf::from));
    }

    #[test]
    fn no_unit_and_no_environment_file_causes_a_panic() {
        crate::fuzz::survives(&[UNIT], |unit| drop((CommandLine::of_unit(unit, read), files_of(unit))));
        let files = ["/flags.env", "/default"].map(|path| read(path).unwrap());
        crate::fuzz::survives(&[&files[0], &files[1]], |file| {
            let line = CommandLine::of_unit(UNIT, |_| Some(file.to_owned())).unwrap();
            assert_eq!(line.program, PathBuf::from("/opt/bin/kubelet"));
        });
    }
}
