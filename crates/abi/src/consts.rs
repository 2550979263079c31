//! Enumerations and flag sets. Only the values that softcm produces or accepts are here.

c_enums! {
    enum QpState {
        Reset = 0 as IBV_QPS_RESET,
        Init = 1 as IBV_QPS_INIT,
        Rtr = 2 as IBV_QPS_RTR,
        Rts = 3 as IBV_QPS_RTS,
        Sqd = 4 as IBV_QPS_SQD,
        Sqe = 5 as IBV_QPS_SQE,
        Err = 6 as IBV_QPS_ERR,
    }

    enum WrOpcode {
        Write = 0 as IBV_WR_RDMA_WRITE,
        WriteWithImm = 1 as IBV_WR_RDMA_WRITE_WITH_IMM,
        Send = 2 as IBV_WR_SEND,
        SendWithImm = 3 as IBV_WR_SEND_WITH_IMM,
        Read = 4 as IBV_WR_RDMA_READ,
        CompareSwap = 5 as IBV_WR_ATOMIC_CMP_AND_SWP,
        FetchAdd = 6 as IBV_WR_ATOMIC_FETCH_AND_ADD,
        LocalInv = 7 as IBV_WR_LOCAL_INV,
        BindMw = 8 as IBV_WR_BIND_MW,
        SendWithInv = 9 as IBV_WR_SEND_WITH_INV,
        Flush = 14 as IBV_WR_FLUSH,
        AtomicWrite = 15 as IBV_WR_ATOMIC_WRITE,
    }

    enum WcOpcode {
        Send = 0 as IBV_WC_SEND,
        Write = 1 as IBV_WC_RDMA_WRITE,
        Read = 2 as IBV_WC_RDMA_READ,
        CompareSwap = 3 as IBV_WC_COMP_SWAP,
        FetchAdd = 4 as IBV_WC_FETCH_ADD,
        BindMw = 5 as IBV_WC_BIND_MW,
        LocalInv = 6 as IBV_WC_LOCAL_INV,
        Flush = 8 as IBV_WC_FLUSH,
        AtomicWrite = 9 as IBV_WC_ATOMIC_WRITE,
        Recv = 128 as IBV_WC_RECV,
        RecvWriteWithImm = 129 as IBV_WC_RECV_RDMA_WITH_IMM,
    }

    enum WcStatus {
        Success = 0 as IBV_WC_SUCCESS,
        LocLenErr = 1 as IBV_WC_LOC_LEN_ERR,
        LocQpOpErr = 2 as IBV_WC_LOC_QP_OP_ERR,
        LocEecOpErr = 3 as IBV_WC_LOC_EEC_OP_ERR,
        LocProtErr = 4 as IBV_WC_LOC_PROT_ERR,
        WrFlushErr = 5 as IBV_WC_WR_FLUSH_ERR,
        MwBindErr = 6 as IBV_WC_MW_BIND_ERR,
        BadRespErr = 7 as IBV_WC_BAD_RESP_ERR,
        LocAccessErr = 8 as IBV_WC_LOC_ACCESS_ERR,
        RemInvReqErr = 9 as IBV_WC_REM_INV_REQ_ERR,
        RemAccessErr = 10 as IBV_WC_REM_ACCESS_ERR,
        RemOpErr = 11 as IBV_WC_REM_OP_ERR,
        RetryExcErr = 12 as IBV_WC_RETRY_EXC_ERR,
        RnrRetryExcErr = 13 as IBV_WC_RNR_RETRY_EXC_ERR,
        LocRddViolErr = 14 as IBV_WC_LOC_RDD_VIOL_ERR,
        RemInvRdReqErr = 15 as IBV_WC_REM_INV_RD_REQ_ERR,
        RemAbortErr = 16 as IBV_WC_REM_ABORT_ERR,
        InvEecnErr = 17 as IBV_WC_INV_EECN_ERR,
        InvEecStateErr = 18 as IBV_WC_INV_EEC_STATE_ERR,
        FatalErr = 19 as IBV_WC_FATAL_ERR,
        RespTimeoutErr = 20 as IBV_WC_RESP_TIMEOUT_ERR,
        GeneralErr = 21 as IBV_WC_GENERAL_ERR,
    }

    enum EventType {
        CqErr = 0 as IBV_EVENT_CQ_ERR,
        QpFatal = 1 as IBV_EVENT_QP_FATAL,
        QpReqErr = 2 as IBV_EVENT_QP_REQ_ERR,
        QpAccessErr = 3 as IBV_EVENT_QP_ACCESS_ERR,
        CommEst = 4 as IBV_EVENT_COMM_EST,
        SqDrained = 5 as IBV_EVENT_SQ_DRAINED,
        DeviceFatal = 8 as IBV_EVENT_DEVICE_FATAL,
        PortActive = 9 as IBV_EVENT_PORT_ACTIVE,
        PortErr = 10 as IBV_EVENT_PORT_ERR,
        SrqLimitReached = 15 as IBV_EVENT_SRQ_LIMIT_REACHED,
        LastWqeReached = 16 as IBV_EVENT_QP_LAST_WQE_REACHED,
        GidChange = 18 as IBV_EVENT_GID_CHANGE,
    }

    enum MwType { One = 1 as IBV_MW_TYPE_1, Two = 2 as IBV_MW_TYPE_2 }

    enum Mtu {
        B256 = 1 as IBV_MTU_256,
        B512 = 2 as IBV_MTU_512,
        B1024 = 3 as IBV_MTU_1024,
        B2048 = 4 as IBV_MTU_2048,
        B4096 = 5 as IBV_MTU_4096,
    }

    enum NodeType { Ca = 1 as IBV_NODE_CA }
    enum TransportType { Ib = 0 as IBV_TRANSPORT_IB }
    enum PortState { Down = 1 as IBV_PORT_DOWN, Active = 4 as IBV_PORT_ACTIVE }
    enum LinkLayer { Ethernet = 2 as IBV_LINK_LAYER_ETHERNET }
    enum GidType { RoceV2 = 2 as IBV_GID_TYPE_ROCE_V2 }
    enum AtomicCap { Hca = 1 as IBV_ATOMIC_HCA }
    enum ForkStatus { Unneeded = 2 as IBV_FORK_UNNEEDED }
}

impl Mtu {
    pub const fn bytes(self) -> u32 {
        128 << self as u32
    }
}

c_flags! {
    flags Access "IBV_ACCESS_" {
        LOCAL_WRITE = 0, REMOTE_WRITE = 1, REMOTE_READ = 2, REMOTE_ATOMIC = 3, MW_BIND = 4,
        ZERO_BASED = 5, ON_DEMAND = 6, HUGETLB = 7, FLUSH_GLOBAL = 8, FLUSH_PERSISTENT = 9,
    }
    flags SendFlags "IBV_SEND_" { FENCE = 0, SIGNALED = 1, SOLICITED = 2, INLINE = 3 }
    flags WcFlags "IBV_WC_" { GRH = 0, WITH_IMM = 1, WITH_INV = 3 }
    flags QpMask "IBV_QP_" {
        STATE = 0, CUR_STATE = 1, EN_SQD_ASYNC_NOTIFY = 2, ACCESS_FLAGS = 3, PKEY_INDEX = 4,
        PORT = 5, QKEY = 6, AV = 7, PATH_MTU = 8, TIMEOUT = 9, RETRY_CNT = 10, RNR_RETRY = 11,
        RQ_PSN = 12, MAX_QP_RD_ATOMIC = 13, ALT_PATH = 14, MIN_RNR_TIMER = 15, SQ_PSN = 16,
        MAX_DEST_RD_ATOMIC = 17, PATH_MIG_STATE = 18, CAP = 19, DEST_QPN = 20, RATE_LIMIT = 25,
    }
    flags QpInitMask "IBV_QP_INIT_ATTR_" { PD = 0, CREATE_FLAGS = 2, SEND_OPS_FLAGS = 6 }
    flags SendOps "IBV_QP_EX_WITH_" {
        RDMA_WRITE = 0, RDMA_WRITE_WITH_IMM = 1, SEND = 2, SEND_WITH_IMM = 3, RDMA_READ = 4,
        ATOMIC_CMP_AND_SWP = 5, ATOMIC_FETCH_AND_ADD = 6, LOCAL_INV = 7, BIND_MW = 8,
        SEND_WITH_INV = 9, FLUSH = 11, ATOMIC_WRITE = 12,
    }
    flags SrqMask "IBV_SRQ_" { MAX_WR = 0, LIMIT = 1 }
    flags CqInitMask "IBV_CQ_INIT_ATTR_MASK_" { FLAGS = 0 }
    flags CqFlags "IBV_CREATE_CQ_ATTR_" { SINGLE_THREADED = 0 }
    flags WcFields "IBV_WC_EX_WITH_" {
        BYTE_LEN = 0, IMM = 1, QP_NUM = 2, SRC_QP = 3, SLID = 4, SL = 5, DLID_PATH_BITS = 6,
    }
    flags DeviceCaps "IBV_DEVICE_" {
        CURR_QP_STATE_MOD = 7, SYS_IMAGE_GUID = 11, RC_RNR_NAK_GEN = 12, SRQ_RESIZE = 13,
        MEM_WINDOW = 17, MEM_MGT_EXTENSIONS = 21, MEM_WINDOW_TYPE_2B = 24,
    }
    flags PortCaps "IBV_PORT_" { CM_SUP = 16, IP_BASED_GIDS = 26 }
    flags PortFlags "IBV_QPF_" { GRH_REQUIRED = 0 }
    flags Rereg "IBV_REREG_MR_CHANGE_" { TRANSLATION = 0, PD = 1, ACCESS = 2 }
}

/// The bits of `device_cap_flags_ex` for a FLUSH to global visibility, and for atomic writes.
pub const FLUSH_AND_ATOMIC_WRITE_CAPS: u64 = 1 << 38 | 1 << 40;

/// Access bits that a device may ignore, such as relaxed ordering.
pub const OPTIONAL_ACCESS: u32 = 0x3ff0_0000;

/// The number of a device's only port.
pub const PORT: u8 = 1;
/// The only partition: full membership of the default one.
pub const DEFAULT_PKEY: u16 = 0xffff;
