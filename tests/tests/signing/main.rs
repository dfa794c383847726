//! `cloister key`, `sign` and `inspect`, and what `run` makes of their files.

mod enclave;
mod inspect;
mod keys;
mod libraries;
mod outside;
mod refusals;
mod sign;
mod workshop;

use enclave::*;
use inspect::*;
use keys::*;
use libraries::*;
use outside::*;
use refusals::*;
use sign::*;

cloister_tests::suite![
    a_new_key_is_private_and_openssl_reads_it,
    a_key_replaces_nothing_and_leaves_no_half_pair,
    keys_work_as_people_save_them,
    an_unusable_key_is_refused_with_the_cause,
    the_same_files_give_the_same_bytes,
    every_kind_of_file_is_signed_or_named,
    the_output_the_key_and_other_grants_are_left_out,
    a_failure_names_the_file_and_keeps_the_old_output,
    the_output_replaces_no_input_key_or_special_file,
    a_file_larger_than_memory_is_signed,
    a_terminal_shows_progress,
    an_outside_signer_gives_the_same_bytes,
    a_wrong_signature_is_not_attached,
    each_refusal_has_its_cause,
    a_fixed_library_runs_under_the_old_signature,
    another_library_is_refused,
    an_application_lists_nothing_in_a_librarys_folder,
    the_json_has_its_fields_and_the_documented_hashes,
    the_text_cannot_steer_a_terminal,
    comparing_finds_other_contents_and_nothing_else,
    an_enclave_checks_a_library_itself,
    an_enclaves_measurement_follows_what_is_signed_and_nothing_else,
    an_enclaves_report_holds_the_identity_that_measure_gives,
    each_key_of_an_enclave_is_only_for_its_holder,
    an_enclave_lets_the_host_choose_what_the_manifest_leaves_open,
    a_private_enclave_hides_denials_and_takes_only_an_operators_signals,
    a_file_with_no_enclave_says_why_and_runs_only_directly,
    a_later_enclave_opens_what_is_sealed_to_the_signer,
];
