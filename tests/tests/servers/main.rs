//! The recipes in `examples/` for servers, each with real clients outside Cloister.

mod curl;
mod memcached;
mod postgresql;
mod redis;
mod semaphores;
mod server;
mod web;

cloister_tests::examples! {
    "apache" => [web::prefork_serves_under_load, web::event_serves_under_load],
    "apache-sem" => [semaphores::apache_locks_with_posixsem, semaphores::apache_locks_with_sysvsem],
    "curl" => [curl::fetches_over_tls],
    "lighttpd" => [web::serves_under_load],
    "memcached" => [memcached::clients_share_a_counter, memcached::holds_ten_thousand_connections],
    "nginx" => [web::serves_under_load, web::reloads_under_load, web::serves_signed],
    "postgresql" => [postgresql::serves_eight_clients_and_a_parallel_query, postgresql::recovers_from_sigkill, postgresql::serves_signed],
    "postgresql-sem" => [semaphores::postgresql_waits_in_the_enclave],
    "postgresql-volume" => [postgresql::serves_from_a_volume, postgresql::recovers_from_sigkill],
    "redis" => [redis::saves_under_load],
}
