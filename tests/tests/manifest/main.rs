//! `cloister run --manifest`: what a manifest gives, what the command line may add, and what may be executed.

mod application;
mod code;
mod programs;
mod running;
mod signed;
mod trusted;

use code::*;
use programs::*;
use running::*;
use signed::*;
use trusted::*;

cloister_tests::suite![
    a_manifest_gives_what_it_lists_and_no_more,
    an_ordinary_user_runs_it_from_another_folder,
    the_user_and_limits_come_from_the_manifest,
    the_network_is_what_the_manifest_says,
    a_client_outside_reaches_only_an_open_port,
    a_folder_that_was_listed_in_vain_is_named,
    flags_add_to_an_unsigned_manifest,
    a_bad_manifest_is_refused_with_its_cause,
    the_manuals_example_runs,
    no_flag_widens_a_signed_manifest,
    arguments_are_added_only_where_that_was_signed,
    the_hosts_settings_do_not_reach_a_signed_program,
    only_the_signers_own_file_runs,
    an_older_release_can_be_shut_out,
    the_hosts_links_and_users_are_those_of_the_signing,
    a_link_that_the_program_left_is_not_followed,
    new_code_runs_only_if_it_may_be_generated,
    trusted_code_runs_and_nothing_writes_to_it,
    an_application_of_domains_starts_nothing_else,
    only_listed_programs_start,
    chroot_gives_a_program_no_other_name,
    a_listed_program_must_be_trusted_and_not_writable,
    code_is_still_patched,
    a_file_that_is_not_the_signed_one_is_refused_by_name,
    a_change_between_two_reads_or_after_mapping_is_caught,
    mappings_hold_under_threads_forks_and_scattered_touches,
    a_mapping_of_patched_code_can_grow,
    a_changed_program_or_library_does_not_run,
    damage_to_the_signed_file_stops_a_running_application,
    signed_programs_start_as_on_linux,
    signed_programs_map_memory_as_on_linux,
    signed_programs_take_signals_as_on_linux,
    signed_programs_run_threads_as_on_linux,
];
