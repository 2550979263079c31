"""The cases of `interop`, and the two hosts that they run on."""
