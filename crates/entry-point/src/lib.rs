//! The attribute that marks a function which the program calls. This crate is internal to softcm.

#![forbid(unsafe_code)]

use proc_macro::TokenStream;
use quote::{format_ident, quote};
use syn::{FnArg, ItemFn, parse_macro_input, parse_quote};

/// Runs the function's body between `guest::enter` and `guest::leave`.
///
/// The body moves to an inner function. The outer one is then left with nothing to clean up, so an
/// asynchronous cancellation can unwind through it, before `enter` or from within `leave`.
#[proc_macro_attribute]
pub fn entry_point(_arguments: TokenStream, function: TokenStream) -> TokenStream {
    let ItemFn { attrs, vis, sig, block } = parse_macro_input!(function);
    let (mut outer, mut inner) = (sig.clone(), sig);
    inner.ident = format_ident!("body");
    let mut names = Vec::new();
    for (index, input) in outer.inputs.iter_mut().enumerate() {
        if let FnArg::Typed(input) = input {
            let name = format_ident!("argument_{index}");
            *input.pat = parse_quote!(#name);
            names.push(name);
        }
    }
    quote! {
        #(#attrs)*
        #vis #outer {
            #[inline(never)]
            #inner #block

            // SAFETY: the body has this function's contract, and this frame holds nothing.
            unsafe {
                softcm_os::guest::enter();
                let result = body(#(#names),*);
                softcm_os::guest::leave();
                result
            }
        }
    }
    .into()
}
