//! The hash by which Karpenter tells that a node has drifted from its class.
//!
//! Karpenter hashes its Go structs by reflection, with their type and field names. Any other
//! value would replace every node, so [`layout`] spells those structs out.

mod layout;

#[cfg(test)]
mod tests;

use serde_json::Value;

/// Hashes are comparable only within one version.
pub const VERSION: &str = "v3";

/// The Go type of a field.
#[derive(Clone, Copy)]
enum Shape {
    /// `*string`: set even when empty.
    Text,
    /// `string`: unset when empty.
    PlainText,
    Bool,
    Int32,
    Int64,
    /// Unset when zero.
    Duration,
    /// Unset when `Never`.
    NillableDuration,
    /// Order does not count.
    List(&'static Shape),
    /// The type's name, and its fields in order. A field's JSON name differs in letter case only.
    Struct(&'static str, &'static [(&'static str, Shape)]),
}

/// Fields that [`layout`] lacks do not count, as for a Karpenter that does not know them.
pub fn of(spec: &Value) -> Result<String, String> {
    let empty = Value::Object(serde_json::Map::new());
    let spec = if spec.is_null() { &empty } else { spec };
    Ok(hash(layout::SPEC, spec, "spec")?.unwrap_or_default().to_string())
}

/// `None` for a value that counts as unset.
fn hash(shape: Shape, value: &Value, path: &str) -> Result<Option<u64>, String> {
    let wrong = |expected: &str| format!("{path} must be {expected}, not {value}");
    let duration = |type_name| {
        let nanoseconds = nanoseconds(value).ok_or_else(|| wrong("a duration such as 100ms"))?;
        Ok(Some(with_field(fnv(type_name), "Duration", fnv(nanoseconds.to_le_bytes()))))
    };
    Ok(Some(match shape {
        _ if value.is_null() => return Ok(None),
        Shape::PlainText if value == "" => return Ok(None),
        Shape::Duration if nanoseconds(value) == Some(0) => return Ok(None),
        Shape::NillableDuration if value == "Never" => return Ok(None),
        Shape::Duration => return duration("Duration"),
        Shape::NillableDuration => return duration("NillableDuration"),
        Shape::Text | Shape::PlainText => fnv(value.as_str().ok_or_else(|| wrong("a string"))?),
        Shape::Bool => fnv([u8::from(value.as_bool().ok_or_else(|| wrong("true or false"))?)]),
        Shape::Int32 => {
            let number = value.as_i64().and_then(|number| i32::try_from(number).ok());
            fnv(number.ok_or_else(|| wrong("a 32-bit integer"))?.to_le_bytes())
        }
        Shape::Int64 => fnv(value.as_i64().ok_or_else(|| wrong("an integer"))?.to_le_bytes()),
        Shape::List(item) => {
            let items = value.as_array().ok_or_else(|| wrong("a list"))?;
            let mut hashes = items.iter().map(|value| hash(*item, value, path));
            hashes.try_fold(0, |all, hash| hash.map(|hash| all ^ hash.unwrap_or_default()))?
        }
        Shape::Struct(type_name, fields) => {
            let members = value.as_object().ok_or_else(|| wrong("an object"))?;
            let mut so_far = fnv(type_name);
            for (field, shape) in fields {
                if let Some((name, value)) = members.iter().find(|(name, _)| name.eq_ignore_ascii_case(field))
                    && let Some(hash) = hash(*shape, value, &format!("{path}.{name}"))?
                {
                    so_far = with_field(so_far, field, hash);
                }
            }
            so_far
        }
    }))
}

fn with_field(so_far: u64, name: &str, value: u64) -> u64 {
    let field = fnv([fnv(name).to_le_bytes(), value.to_le_bytes()].as_flattened());
    fnv((so_far ^ field).to_le_bytes())
}

fn nanoseconds(value: &Value) -> Option<i64> {
    let duration: kube::core::Duration = value.as_str()?.parse().ok()?;
    let length = i64::try_from(std::time::Duration::from(duration).as_nanos()).ok()?;
    Some(if duration.is_negative() { -length } else { length })
}

/// 64-bit FNV-1. The `fnv` crate has only FNV-1a.
fn fnv(bytes: impl AsRef<[u8]>) -> u64 {
    let step = |hash: u64, &byte: &u8| hash.wrapping_mul(0x0100_0000_01b3) ^ u64::from(byte);
    bytes.as_ref().iter().fold(0xcbf2_9ce4_8422_2325, step)
}
