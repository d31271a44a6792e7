use std::cell::RefCell;

use anyhow::bail;

use super::*;

/// The first three lines are in dpkg's form, and the others in rpm's.
const DIFFERENCES: &str = "\
??5?????? c /etc/default/kubelet
??5??????   /lib/systemd/system/kubelet.service
missing     /usr/share/doc/kubelet/README.md
S.5....T.  c /etc/sysconfig/kubelet
.......T.    /usr/bin/kubelet
S.5....T.    /usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf
";

#[test]
fn only_changed_content_outside_configuration_files_would_be_lost() {
    assert_eq!(
        edited_in(DIFFERENCES).collect::<Vec<_>>(),
        ["/lib/systemd/system/kubelet.service", "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf"]
    );
    crate::fuzz::survives(&[DIFFERENCES], |text| assert!(edited_in(text).all(|path| path.starts_with('/'))));
}

/// Has version 1 of every package but `missing`, refuses to install, and records what else it is told.
#[derive(Default)]
struct Refusing {
    cannot_hold: bool,
    orders: RefCell<Vec<String>>,
}

impl Tool for Refusing {
    fn versions(&self, _: &Shop, _: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn installed(&self, name: &str) -> Result<Option<Installed>> {
        Ok((name != "missing").then(|| Installed { version: "1".into(), is_whole: true }))
    }
    fn install(&self, _: &[PathBuf]) -> Result<()> {
        bail!("no room")
    }
    fn remove(&self, names: &[&str]) -> Result<()> {
        self.orders.borrow_mut().push(format!("remove {}", names.join(" ")));
        Ok(())
    }
    fn hold_again(&self, Package { name, version }: &Package) -> Result<()> {
        ensure!(!self.cannot_hold, "locked");
        self.orders.borrow_mut().push(format!("hold {name} {version}"));
        Ok(())
    }
    fn owner(&self, _: &Path) -> Result<Option<String>> {
        unreachable!()
    }
    fn differences(&self, _: &str) -> Result<String> {
        unreachable!()
    }
    fn is_held(&self, _: &str) -> Result<bool> {
        unreachable!()
    }
    fn how_to_hold(&self, _: &str) -> String {
        unreachable!()
    }
    fn repository_files(&self) -> Result<Vec<PathBuf>> {
        unreachable!()
    }
    fn refresh(&self, _: &mut Shop) -> Result<Option<Complaint>> {
        unreachable!()
    }
    fn find(&self, _: &Shop, _: &str, _: &str) -> Result<Option<Package>> {
        unreachable!()
    }
    fn successor(&self, _: &Shop, _: &str) -> Result<Option<Package>> {
        unreachable!()
    }
    fn download(&self, _: &Shop, _: &[Package], _: bool, _: &Path) -> Result<()> {
        unreachable!()
    }
    fn identify(&self, _: &Path) -> Result<Package> {
        unreachable!()
    }
    fn contents(&self, _: &Path) -> Result<File> {
        unreachable!()
    }
}

/// Asks for a held kubelet of this version.
fn change(tool: &Refusing, version: &str, absent: &[&str]) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    let sha256 = files::install(&b"rpm"[..], &folder.path().join("file"), 0o600, None).unwrap();
    let package = Package { name: "kubelet".into(), version: version.into() };
    let set = Set {
        manager: Manager::Dnf,
        keys: Vec::new(),
        kubernetes: Version::new(1, 34, 3),
        present: vec![PackageFile { package, file: "file".into(), sha256 }],
        absent: absent.iter().map(|&name| name.into()).collect(),
        held: vec!["kubelet".into()],
    };
    set.change_packages(tool, folder.path()).map_err(|error| format!("{error:#}"))
}

#[test]
fn a_failed_installation_leaves_the_lock_on_the_installed_version() {
    let tool = Refusing::default();
    assert_eq!(change(&tool, "2", &["helper"]), Err("no room".into()));
    assert_eq!(tool.orders.take(), ["hold kubelet 1"]);
}

#[test]
fn a_failed_hold_does_not_hide_a_failed_installation() {
    let tool = Refusing { cannot_hold: true, ..Refusing::default() };
    assert_eq!(change(&tool, "2", &[]), Err("no room".into()));
    assert_eq!(change(&tool, "1", &[]), Err("cannot hold kubelet again: locked".into()));
}

#[test]
fn packages_that_may_need_each_other_are_removed_together() {
    let tool = Refusing::default();
    change(&tool, "1", &["libnftables1", "missing", "nftables"]).unwrap();
    assert_eq!(tool.orders.take(), ["hold kubelet 1", "remove libnftables1 nftables"]);
    change(&tool, "1", &["missing"]).unwrap();
    assert_eq!(tool.orders.take(), ["hold kubelet 1"]);
}

#[test]
fn a_stored_set_without_keys_opens() {
    let stored = r#"{"manager": "apt", "kubernetes": "v1.33.4", "present": [], "absent": [], "held": []}"#;
    assert_eq!(serde_json::from_str::<Set>(stored).unwrap().keys, []);
}
