//! Makes a card file from what `ibv_devinfo -v` says of a device.

use crate::devinfo::{Block, Device, DevinfoError, Number, devices};
use crate::file::{write_head, write_settings};
use crate::{Base, excerpt};
use softcm_abi::{DeviceCaps, FLUSH_AND_ATOMIC_WRITE_CAPS, PortState};
use softcm_verbs::Card;
use std::collections::BTreeMap;

/// The settings that `ibv_devinfo -v` always prints for a device, under the same names.
const ALWAYS_SHOWN: [&str; 14] = [
    "max_mr_size",
    "max_qp",
    "max_qp_wr",
    "max_sge",
    "max_cq",
    "max_cqe",
    "max_mr",
    "max_pd",
    "max_qp_rd_atom",
    "max_qp_init_rd_atom",
    "max_mcast_grp",
    "max_mcast_qp_attach",
    "max_ah",
    "max_srq",
];

/// A card file, and how it falls short of the device.
#[derive(Debug)]
pub struct Imported {
    pub file: String,
    /// The limits that are higher on the device than softcm can go.
    pub lowered: Vec<&'static str>,
}

type Facts = BTreeMap<&'static str, Number>;

/// Without a `name`, every device in the text must make the same card.
pub fn import(bytes: &[u8], name: Option<&str>, base: Base) -> Result<Imported, DevinfoError> {
    let all = devices(bytes)?;
    let chosen: Vec<_> = all.iter().filter(|it| name.is_none_or(|name| it.name == name)).collect();
    let Some((&first, others)) = chosen.split_first() else {
        let wanted = excerpt(name.unwrap_or_default());
        return Err(DevinfoError::NoSuchDevice { wanted, names: names(&all) });
    };
    let facts = facts_of(first)?;
    let (card, lowered) = apply(&facts, base)?;
    for other in others {
        if apply(&facts_of(other)?, base)?.0 != card {
            return Err(DevinfoError::DevicesDiffer { names: names(chosen) });
        }
    }

    let remark = |setting: &str| {
        let Number { value, .. } = facts.get(setting)?;
        let is_lowered = lowered.contains(&setting);
        Some(if is_lowered { format!(" # The device has {value}.") } else { String::new() })
    };
    let file = format!(
        "# The limits of {}, from ibv_devinfo -v. It shows no inline limit and no behaviour, so\n\
         # those come from the base, which can be \"default\" or \"strict\".\n{}{}",
        first.own.title,
        write_head(base),
        write_settings(card, remark)
    );
    Ok(Imported { file, lowered })
}

fn names<'a>(devices: impl IntoIterator<Item = &'a Device>) -> String {
    const MOST: usize = 32;
    let titles: Vec<_> = devices.into_iter().take(MOST).map(|it| it.own.title.as_str()).collect();
    titles.join(", ")
}

fn apply(facts: &Facts, base: Base) -> Result<(Card, Vec<&'static str>), DevinfoError> {
    let (mut card, mut lowered) = (base.card(), Vec::new());
    for mut setting in card.settings() {
        let Some(&Number { line, value }) = facts.get(setting.name) else { continue };
        let (field, most) = (setting.name, *setting.value.range().end());
        lowered.extend((value > most).then_some(field));
        setting.value.set(value.min(most)).ok_or(DevinfoError::Unusable { line, field, value })?;
    }
    Ok((card, lowered))
}

fn facts_of(device: &Device) -> Result<Facts, DevinfoError> {
    let own = &device.own;
    if !device.ports.is_empty() && !ALWAYS_SHOWN.iter().any(|field| own.has(field)) {
        return Err(DevinfoError::NotVerbose { line: own.line, device: own.title.clone() });
    }
    let mut facts = Facts::new();
    for field in ALWAYS_SHOWN {
        facts.insert(field, own.number(field)?);
    }
    let has_srq = facts["max_srq"].value > 0;
    for field in ["max_srq_wr", "max_srq_sge"] {
        facts.insert(field, if has_srq { own.number(field)? } else { facts["max_srq"] });
    }
    let (flags, windows) = (own.number("device_cap_flags")?, own.number("max_mw")?);
    let has_flag = |flag: DeviceCaps| flags.value & u64::from(flag.bits()) != 0;
    let switch = |from: Number, is_on: bool| Number { value: is_on.into(), ..from };
    facts.insert("resize_srq", switch(flags, has_flag(DeviceCaps::SRQ_RESIZE)));
    let atomics = own.code("atomic_cap")?;
    facts.insert("atomics", switch(atomics, atomics.value != 0));

    // Some drivers leave these two at 0, although they have windows and can read.
    let counts_windows = windows.value > 0 || !has_flag(DeviceCaps::MEM_WINDOW);
    facts.insert("max_mw", if counts_windows { windows } else { facts["max_mr"] });
    let read_sge = own.number("max_sge_rd")?;
    facts.insert("max_sge_rd", if read_sge.value > 0 { read_sge } else { facts["max_sge"] });

    // Older releases of ibv_devinfo lack these two.
    if own.has("num_comp_vectors") {
        facts.insert("num_comp_vectors", own.number("num_comp_vectors")?);
    }
    let more_flags =
        if own.has("device_cap_flags_ex") { own.number("device_cap_flags_ex")? } else { flags };
    let has_both = more_flags.value & FLUSH_AND_ATOMIC_WRITE_CAPS == FLUSH_AND_ATOMIC_WRITE_CAPS;
    facts.insert("flush_and_atomic_write", switch(more_flags, has_both));

    facts.insert("max_msg_sz", least_of_ports(device, |port| port.number("max_msg_sz"))?);
    facts.insert("active_mtu", least_of_ports(device, |port| port.mtu("active_mtu"))?);
    Ok(facts)
}

/// softcm's device has one port, which stands for the active ones, or for all if none is.
fn least_of_ports(
    device: &Device,
    read: impl Fn(&Block) -> Result<Number, DevinfoError>,
) -> Result<Number, DevinfoError> {
    let mut found = Vec::new();
    for port in &device.ports {
        let is_down = port.code("state")?.value != PortState::Active as u64;
        found.push((is_down, read(port)?));
        // This line comes later, so it shows that the value has not lost its last digits.
        port.has("port_cap_flags").then_some(()).ok_or_else(|| port.missing("port_cap_flags"))?;
    }
    let least = found.into_iter().min_by_key(|(is_down, number)| (*is_down, number.value));
    least.map(|(_, number)| number).ok_or_else(|| device.own.missing("port"))
}
