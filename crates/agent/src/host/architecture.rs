//! The kind of machine that a host is, or that a program is built for.

/// The kernel's name for a machine, Go's, and its number in an ELF header.
const ARCHITECTURES: [(&str, &str, u16); 5] = [
    ("x86_64", "amd64", 62),
    ("aarch64", "arm64", 183),
    ("armv7l", "arm", 40),
    ("ppc64le", "ppc64le", 21),
    ("s390x", "s390x", 22),
];

/// As Go names it.
pub fn of_host() -> String {
    let machine = rustix::system::uname().machine().to_string_lossy().into_owned();
    ARCHITECTURES
        .iter()
        .find(|(kernel, ..)| *kernel == machine)
        .map_or(machine, |(_, go, _)| (*go).to_owned())
}

/// From a file's first 20 bytes. `None` if it is not ELF, or is for an unknown machine.
pub fn of_program(header: &[u8]) -> Option<&'static str> {
    let &[0x7f, b'E', b'L', b'F', _, byte_order, .., first, second] = <&[u8; 20]>::try_from(header).ok()?
    else {
        return None;
    };
    let machine = if byte_order == 2 { u16::from_be_bytes } else { u16::from_le_bytes }([first, second]);
    ARCHITECTURES.iter().find(|(.., number)| *number == machine).map(|(_, go, _)| *go)
}
