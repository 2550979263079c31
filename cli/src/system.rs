//! `--verbs system`: softcm's connection manager over the machine's own devices.

use crate::exit::say;
use anyhow::{Result, bail};
use softcm_fabric::system::SystemDevice;

/// Whose verbs a run has.
#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Verbs {
    /// softcm's software device
    #[default]
    Softcm,
    /// The machine's own libibverbs and RoCE devices. softcm is only the connection manager
    System,
}

/// Fails unless some device can be served, and warns of the others.
pub(crate) fn check_devices() -> Result<()> {
    let devices = SystemDevice::all();
    let complaint = |it: &SystemDevice| {
        Some(format!("{} cannot be used: {}", it.name, it.check_with_file().err()?))
    };
    let complaints: Vec<_> = devices.iter().filter_map(complaint).collect();
    if devices.is_empty() {
        bail!(
            "--verbs system needs an RDMA device, and /sys/class/infiniband_verbs shows none. Load its driver and ib_uverbs, or add Soft-RoCE with `rdma link add rxe0 type rxe netdev IF`"
        );
    } else if complaints.len() == devices.len() {
        bail!("--verbs system needs a RoCE device.\n  {}", complaints.join("\n  "));
    }
    complaints.iter().for_each(|complaint| say(&format!("warning: {complaint}")));
    Ok(())
}

/// Fails if `flag` was given, with the reason why it cannot work.
pub(crate) fn refuse(is_given: bool, flag: &str, reason: &str) -> Result<()> {
    if is_given {
        bail!("{flag} cannot work with --verbs system, since {reason}");
    }
    Ok(())
}
