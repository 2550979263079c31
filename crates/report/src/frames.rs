//! From the return addresses of a record to files and offsets.

use softcm_lab::trace::{Frame, Module};

/// Leaves out softcm's own frames.
pub(crate) fn frames(modules: &[Module], stack: &[u64]) -> Vec<Frame> {
    let frame = |address: &u64| {
        let module = modules.iter().find(|module| module.range.contains(address));
        let (module, bias) = match module {
            Some(module) if module.own => return None,
            Some(module) => (module.path.clone(), module.bias),
            None => ("?".to_owned(), 0),
        };
        let offset = address.wrapping_sub(bias).wrapping_sub(1);
        Some(Frame { module, offset, function: None, source: None })
    };
    stack.iter().filter_map(frame).collect()
}
