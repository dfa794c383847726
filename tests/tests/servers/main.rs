//! The recipes in `examples/` for servers, each with real clients outside Cloister.

mod memcached;
mod server;

cloister_tests::examples! {
    "memcached" => [memcached::clients_share_a_counter, memcached::holds_ten_thousand_connections],
}
