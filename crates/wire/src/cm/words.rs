//! A message's fields in words.

use super::{IpHeader, Mad, Message, RejectReason};

/// Names and values.
pub type Fields = Vec<(&'static str, String)>;

macro_rules! fields {
    ($message:ident: $($($field:ident).+),*) => {
        vec![$((stringify!($($field).+), $message.$($field).+.to_string())),*]
    };
}

/// Its kind, with the reason if it is a refusal.
pub fn headline(message: &Message) -> String {
    match message {
        Message::Rej(rejection) => format!("REJ {}", reason(rejection.reason)),
        Message::SidrRep(reply) if reply.status.0 != 0 => format!("SIDR_REP {}", reply.status.0),
        _ => message.kind().to_string(),
    }
}

fn reason(reason: RejectReason) -> String {
    reason.meaning().map_or_else(|| reason.0.to_string(), |words| format!("{}: {words}", reason.0))
}

/// The fields that matter to a program, by their names in the message's structure.
pub fn decoded(mad: &Mad) -> Fields {
    let mut fields = match &mad.message {
        Message::Req(m) => {
            let mut fields = fields!(m: local_id, qp_num, starting_psn, responder_resources,
                initiator_depth, retry_count, rnr_retry_count, flow_control, srq, max_cm_retries,
                remote_response_timeout, local_response_timeout, path_mtu, path.ack_timeout,
                path.traffic_class);
            fields.push(("transport", format!("{:?}", m.transport).to_uppercase()));
            fields.push(("service_id", format!("{:#x}", m.service_id.0)));
            fields
        }
        Message::Mra(m) => fields!(m: local_id, remote_id, service_timeout),
        Message::Rej(m) => {
            [fields!(m: local_id, remote_id), vec![("reason", reason(m.reason))]].concat()
        }
        Message::Rep(m) => {
            fields!(m: local_id, remote_id, qp_num, starting_psn, responder_resources,
            initiator_depth, rnr_retry_count, flow_control, srq, target_ack_delay)
        }
        Message::Rtu(m) => fields!(m: local_id, remote_id),
        Message::Dreq(m) => fields!(m: local_id, remote_id, remote_qp_num),
        Message::Drep(m) => fields!(m: local_id, remote_id),
        Message::SidrReq(m) => {
            [fields!(m: request_id), vec![("service_id", format!("{:#x}", m.service_id.0))]]
                .concat()
        }
        Message::SidrRep(m) => {
            [fields!(m: request_id, qp_num, qkey), vec![("status", m.status.0.to_string())]]
                .concat()
        }
    };
    fields.push(("transaction_id", format!("{:#x}", mad.transaction_id)));

    let mut data = mad.message.private_data();
    if let (None, Some(header)) = (mad.message.receiver(), IpHeader::parse(data)) {
        fields.extend(fields!(header: source, source_port, destination));
        data = &data[IpHeader::LEN..];
    }
    let used = data.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    let zeros = data.len() - used;
    fields.push(("private_data", format!("\"{}\" and {zeros} zeros", data[..used].escape_ascii())));
    fields
}
