//! What the hooks speak of, spelt as rules and traces spell it.

use softcm_abi::WrOpcode;

/// Declares an enum whose variants are read and written by name.
#[macro_export]
macro_rules! names {
    ($($(#[$doc:meta])* $vis:vis $type:ident { $($(#[$each:meta])* $variant:ident = $name:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize)]
        $vis enum $type {
            $($(#[$each])* #[serde(rename = $name)] $variant,)*
        }

        impl $type {
            $vis const ALL: &[Self] = &[$(Self::$variant),*];

            $vis const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    )*};
}

names! {
    /// A function of librdmacm or libibverbs.
    pub Call {
        CreateEventChannel = "rdma_create_event_channel",
        CreateId = "rdma_create_id",
        BindAddr = "rdma_bind_addr",
        ResolveAddr = "rdma_resolve_addr",
        ResolveRoute = "rdma_resolve_route",
        CreateIdQp = "rdma_create_qp",
        Listen = "rdma_listen",
        Connect = "rdma_connect",
        Accept = "rdma_accept",
        Establish = "rdma_establish",
        Reject = "rdma_reject",
        Disconnect = "rdma_disconnect",
        Notify = "rdma_notify",
        SetOption = "rdma_set_option",
        InitQpAttr = "rdma_init_qp_attr",
        MigrateId = "rdma_migrate_id",
        JoinMulticast = "rdma_join_multicast",
        LeaveMulticast = "rdma_leave_multicast",
        GetCmEvent = "rdma_get_cm_event",
        DestroyId = "rdma_destroy_id",
        DestroyEventChannel = "rdma_destroy_event_channel",
        OpenDevice = "ibv_open_device",
        AllocPd = "ibv_alloc_pd",
        RegMr = "ibv_reg_mr",
        AllocMw = "ibv_alloc_mw",
        CreateCompChannel = "ibv_create_comp_channel",
        CreateCq = "ibv_create_cq",
        ResizeCq = "ibv_resize_cq",
        CreateSrq = "ibv_create_srq",
        CreateQp = "ibv_create_qp",
        CreateAh = "ibv_create_ah",
        ModifyQp = "ibv_modify_qp",
        AttachMcast = "ibv_attach_mcast",
        PostSend = "ibv_post_send",
        PostRecv = "ibv_post_recv",
        PostSrqRecv = "ibv_post_srq_recv",
        ReqNotifyCq = "ibv_req_notify_cq",
        GetCqEvent = "ibv_get_cq_event",
        GetAsyncEvent = "ibv_get_async_event",
        DestroyAh = "ibv_destroy_ah",
        DestroyQp = "ibv_destroy_qp",
        DestroySrq = "ibv_destroy_srq",
        DestroyCq = "ibv_destroy_cq",
        DestroyCompChannel = "ibv_destroy_comp_channel",
        DeallocMw = "ibv_dealloc_mw",
        DeregMr = "ibv_dereg_mr",
        DeallocPd = "ibv_dealloc_pd",
    }

    /// A work request, by what it does. Variants with immediate data count as their plain form.
    pub Work {
        Send = "send",
        Write = "write",
        Read = "read",
        Atomic = "atomic",
        Recv = "recv",
    }

    /// The kinds of event that need acknowledging.
    pub Queue {
        Cm = "cm",
        Completion = "completion",
        Async = "async",
    }
}

impl Call {
    /// Whether it gives a resource back. Those calls fail only through the program's own mistakes.
    pub fn releases(self) -> bool {
        matches!(
            self,
            Self::LeaveMulticast
                | Self::DestroyId
                | Self::DestroyEventChannel
                | Self::DestroyAh
                | Self::DestroyQp
                | Self::DestroySrq
                | Self::DestroyCq
                | Self::DestroyCompChannel
                | Self::DeallocMw
                | Self::DeregMr
                | Self::DeallocPd
        )
    }

    /// Whether it waits for an event.
    pub fn fetches(self) -> bool {
        matches!(self, Self::GetCmEvent | Self::GetCqEvent | Self::GetAsyncEvent)
    }
}

impl Work {
    /// `None` for work that stays within its host.
    pub fn of(opcode: WrOpcode) -> Option<Self> {
        use WrOpcode::*;
        match opcode {
            Send | SendWithImm | SendWithInv => Some(Self::Send),
            Write | WriteWithImm => Some(Self::Write),
            Read | Flush => Some(Self::Read),
            CompareSwap | FetchAdd | AtomicWrite => Some(Self::Atomic),
            LocalInv | BindMw => None,
        }
    }
}

names! {
    /// In an order in which they can be destroyed.
    pub ObjectKind {
        Qp = "qp",
        Ah = "ah",
        Srq = "srq",
        Cq = "cq",
        CompChannel = "comp-channel",
        Mw = "mw",
        Mr = "mr",
        Pd = "pd",
        Id = "id",
        EventChannel = "event-channel",
    }
}

impl ObjectKind {
    pub const fn noun(self) -> &'static str {
        match self {
            Self::Qp => "QP",
            Self::Ah => "address handle",
            Self::Srq => "SRQ",
            Self::Cq => "CQ",
            Self::CompChannel => "completion channel",
            Self::Mw => "memory window",
            Self::Mr => "MR",
            Self::Pd => "PD",
            Self::Id => "id",
            Self::EventChannel => "event channel",
        }
    }

    /// The calls that make and destroy one.
    pub const fn calls(self) -> (Call, Call) {
        match self {
            Self::Qp => (Call::CreateQp, Call::DestroyQp),
            Self::Ah => (Call::CreateAh, Call::DestroyAh),
            Self::Srq => (Call::CreateSrq, Call::DestroySrq),
            Self::Cq => (Call::CreateCq, Call::DestroyCq),
            Self::CompChannel => (Call::CreateCompChannel, Call::DestroyCompChannel),
            Self::Mw => (Call::AllocMw, Call::DeallocMw),
            Self::Mr => (Call::RegMr, Call::DeregMr),
            Self::Pd => (Call::AllocPd, Call::DeallocPd),
            Self::Id => (Call::CreateId, Call::DestroyId),
            Self::EventChannel => (Call::CreateEventChannel, Call::DestroyEventChannel),
        }
    }
}
