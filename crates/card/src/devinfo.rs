//! Splits the output of `ibv_devinfo -v` into devices, ports and fields.
//!
//! It goes by names and their order, not by indentation, which rarely survives being pasted.

use crate::{MAX_FILE_LEN, excerpt};
use softcm_lab::text_file::decode;
use std::collections::BTreeMap;

/// Why the output of `ibv_devinfo` is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DevinfoError {
    #[error("it has more than {MAX_FILE_LEN} bytes. Give ibv_devinfo `-d DEVICE` to list only one")]
    TooLong,
    #[error("no line starts with `hca_id:`, so this is not the output of `ibv_devinfo -v`")]
    NoDevice,
    #[error("there is no device {wanted}, only {names}")]
    NoSuchDevice { wanted: String, names: String },
    #[error("the devices {names} have different limits. Choose one with --device")]
    DevicesDiffer { names: String },
    #[error("line {line}: {device} is listed without its limits. Run `ibv_devinfo -v`")]
    NotVerbose { line: usize, device: String },
    #[error("line {line}: {owner} has no {field} line. Has the text been cut short or edited?")]
    Missing { line: usize, owner: String, field: &'static str },
    #[error("line {line}: {field} is `{value}`, which ibv_devinfo does not print")]
    Unreadable { line: usize, field: &'static str, value: String },
    #[error("line {line}: {field} is not as line {first} gave it")]
    Repeated { line: usize, field: &'static str, first: usize },
    #[error("line {line}: {field} is {value}, and softcm cannot model that")]
    Unusable { line: usize, field: &'static str, value: u64 },
}

/// A device's own lines, or those of one port.
pub(crate) struct Block {
    /// For messages.
    pub title: String,
    pub line: usize,
    /// Each name's values, with their line numbers.
    fields: BTreeMap<String, Vec<(usize, String)>>,
}

pub(crate) struct Device {
    pub name: String,
    pub own: Block,
    pub ports: Vec<Block>,
}

/// A field's value as a number.
#[derive(Clone, Copy)]
pub(crate) struct Number {
    pub line: usize,
    pub value: u64,
}

pub(crate) fn devices(bytes: &[u8]) -> Result<Vec<Device>, DevinfoError> {
    if bytes.len() > MAX_FILE_LEN {
        return Err(DevinfoError::TooLong);
    }
    let (mut devices, mut previous) = (Vec::<Device>::new(), String::new());
    for (line, text) in (1..).zip(decode(bytes).lines()) {
        let Some((name, value)) = text.split_once(':') else { continue };
        // A quotation in an e-mail has marks before each line.
        let name = name.trim_start_matches(|c: char| c == '>' || c.is_whitespace()).trim_end();
        let (name, value) = (name.to_ascii_lowercase(), value.trim());
        let block = |title| Block { title, line, fields: BTreeMap::new() };
        match (name.as_str(), devices.last_mut()) {
            ("hca_id", _) => devices.push(Device {
                name: value.into(),
                own: block(excerpt(value)),
                ports: Vec::new(),
            }),
            (_, None) => {}
            ("port", Some(device)) => {
                device.ports.push(block(format!("port {} of {}", excerpt(value), device.own.title)))
            }
            // Tag matching has a limit of the same name.
            ("max_sge", _) if previous == "max_ops" => {}
            (_, Some(Device { own, ports, .. })) => {
                let fields = &mut ports.last_mut().unwrap_or(own).fields;
                fields.entry(name.clone()).or_default().push((line, value.into()));
            }
        }
        previous = name;
    }
    if devices.is_empty() { Err(DevinfoError::NoDevice) } else { Ok(devices) }
}

impl Block {
    pub(crate) fn has(&self, field: &str) -> bool {
        self.fields.contains_key(field)
    }

    pub(crate) fn missing(&self, field: &'static str) -> DevinfoError {
        DevinfoError::Missing { line: self.line, owner: self.title.clone(), field }
    }

    pub(crate) fn number(&self, field: &'static str) -> Result<Number, DevinfoError> {
        self.read(field, number)
    }

    /// Of a value such as `ATOMIC_HCA (1)`, the number in brackets.
    pub(crate) fn code(&self, field: &'static str) -> Result<Number, DevinfoError> {
        self.read(field, |text| named_code(text).map(|(_, code)| code))
    }

    /// Of a value such as `1024 (3)`, the bytes.
    pub(crate) fn mtu(&self, field: &'static str) -> Result<Number, DevinfoError> {
        self.read(field, |text| {
            let (bytes, code) = named_code(text)?;
            number(bytes).filter(|bytes| (1..=5).contains(&code) && *bytes == 128 << code)
        })
    }

    fn read(
        &self,
        field: &'static str,
        parse: impl Fn(&str) -> Option<u64>,
    ) -> Result<Number, DevinfoError> {
        let mut found: Option<Number> = None;
        for &(line, ref text) in self.fields.get(field).into_iter().flatten() {
            let unreadable = || DevinfoError::Unreadable { line, field, value: excerpt(text) };
            let value = parse(text).ok_or_else(unreadable)?;
            let first = *found.get_or_insert(Number { line, value });
            if first.value != value {
                return Err(DevinfoError::Repeated { line, field, first: first.line });
            }
        }
        found.ok_or_else(|| self.missing(field))
    }
}

fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        // The counts are C ints, and a driver that means "all 32 bits" gives a negative one.
        None if text.starts_with('-') => Some((text.parse::<i32>().ok()? as u32).into()),
        None => text.parse().ok(),
    }
}

fn named_code(text: &str) -> Option<(&str, u64)> {
    let (name, code) = text.strip_suffix(')')?.rsplit_once('(')?;
    Some((name.trim(), code.trim().parse().ok()?))
}
