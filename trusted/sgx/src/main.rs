//! The image of the kernel's enclave and of every process enclave.

#![no_std]
#![no_main]

cloister_enclave::enclave!(cloister_sgx::Image);
