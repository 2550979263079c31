//! Address handles.

use crate::engine::Resources;
use crate::error::require;
use crate::network::PathState;
use crate::{AhId, Engine, Error, Host, Path, PdId, Plug, Result};
use softcm_abi::{PORT, ibv_ah_attr};

pub(crate) struct Ah {
    pub pd: PdId,
    pub path: Path,
    pub state: PathState,
}

impl<H: Host> Resources<H> {
    /// RoCE addresses everything by GID.
    pub(crate) fn resolve_path(&mut self, device: Plug, address: &ibv_ah_attr) -> Result<Path> {
        require(address.port_num == PORT, Error::BadArgument("ah_attr.port_num"))?;
        require(address.is_global != 0, Error::BadArgument("ah_attr.is_global"))?;
        self.host.resolve(device, address)
    }
}

impl<H: Host> Engine<H> {
    pub fn create_ah(&mut self, pd: PdId, address: &ibv_ah_attr) -> Result<AhId> {
        let resources = &mut self.resources;
        let (_, device) = resources.live_pd(pd)?;
        let path = resources.resolve_path(device, address)?;
        let id = resources.ahs.insert(Ah { pd, path, state: PathState::Open })?;
        resources.pds[pd].users += 1;
        Ok(id)
    }

    pub fn destroy_ah(&mut self, id: AhId) -> Result<()> {
        let ah = self.resources.ahs.remove(id)?;
        self.resources.pds[ah.pd].users -= 1;
        Ok(())
    }
}
