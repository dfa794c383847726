//! The recipes in `examples/` for languages and their runtimes.

cloister_tests::examples! {}
