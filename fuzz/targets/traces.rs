//! Any bytes are a trace or an error, and everything that reads traces copes with any trace.

#![no_main]

use softcm_lab::trace::Trace;
use softcm_report::check::Checker;
use softcm_report::explain::Explainer;
use softcm_report::render;
use softcm_report::sweep::{Depth, Judge, Verdict, evidence, plan};

fn assert_inert(text: &str) {
    assert!(!text.contains('\x1b'), "{text:?} would drive a terminal");
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let trace = match Trace::read(bytes) {
        Ok(trace) => trace,
        Err(error) => return assert_inert(&error.to_string()),
    };
    assert_inert(&render::terminal(&trace, true));
    let empty = Trace { records: Vec::new(), ..trace.clone() };
    let [page, empty_page] = [&trace, &empty].map(|trace| render::html(trace, "title"));
    assert_eq!(page.matches("<script").count(), empty_page.matches("<script").count());
    render::pcap(&trace);
    plan(&trace, Depth::Deep, None);
    Judge::default().outcome(&trace, None, |_| false);
    assert!(!evidence(&trace, "", Verdict::Crashed).contains("<script"));

    let (mut checker, mut explainer) = (Checker::default(), Explainer::new(true));
    for record in &trace.records {
        checker.feed(record).iter().for_each(|finding| assert_inert(&finding.to_string()));
        explainer.feed(record);
    }
});
