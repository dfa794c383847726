// The parts of the C++ library that are compiled ahead of time.
#include <atomic>
#include <charconv>
#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <future>
#include <iomanip>
#include <iostream>
#include <map>
#include <memory_resource>
#include <random>
#include <shared_mutex>
#include <sstream>
#include <thread>
#include <unordered_map>

namespace fs = std::filesystem;
using namespace std::chrono_literals;

static void streams() {
    std::istringstream input("12 3.5e2 word x");
    int whole;
    double real;
    std::string word;
    input >> whole >> real >> word;
    std::cout << std::setw(6) << std::hex << whole << std::dec << ' ' << real << ' ' << std::quoted(word) << '\n';
    input.exceptions(std::ios::failbit);
    try {
        input >> whole;
    } catch (const std::ios::failure &) {
        std::cerr << "not a number\n";
    }
    std::wostringstream wide;
    wide << L"wide " << 1.25L;
    char shortest[32] = {};
    std::to_chars(shortest, shortest + 31, 0.1 + 0.2);
    std::cout << wide.str().size() << ' ' << shortest << ' ' << std::toupper('q', std::locale())
              << std::isalpha('q', std::locale()) << std::isdigit('q', std::locale()) << '\n';
}

static void containers() {
    std::pmr::monotonic_buffer_resource pool;
    std::pmr::map<int, int> sorted(&pool);
    std::unordered_map<std::string, int> hashed;
    std::mt19937 random(1);
    for (int i = 0; i < 1000; i++) hashed[std::to_string(sorted[int(random() % 500)]++)]++;
    std::cout << sorted.size() << ' ' << hashed["0"] << ' ' << hashed["2"] << '\n';
    std::random_device device;
    std::cout << (device() != device() || device() != device()) << '\n';
}

static void files() {
    fs::create_directories("tree/branch");
    std::ofstream("tree/branch/leaf") << "one\ntwo\n";
    fs::copy("tree", "copy", fs::copy_options::recursive);
    for (auto &entry : fs::recursive_directory_iterator("copy")) std::cout << entry.path() << '\n';
    std::cout << std::ifstream("copy/branch/leaf").rdbuf() << fs::file_size("copy/branch/leaf") << '\n';
    std::cout << fs::remove_all("tree") + fs::remove_all("copy") << '\n';
    try {
        (void)fs::file_size("tree");
    } catch (const fs::filesystem_error &error) {
        std::cout << error.code().message() << '\n';
    }
}

static std::atomic<int> ended;
struct Tally {
    int count = 5;
    ~Tally() { ended += count; }
};
static thread_local Tally tally;

static void threads() {
    std::shared_mutex lock;
    std::once_flag once;
    try {
        std::call_once(once, [] { throw 0; });
    } catch (int) {
        std::cout << "not yet\n";
    }
    int total = 0;
    {
        std::jthread workers[4];
        for (auto &worker : workers)
            worker = std::jthread([&] {
                std::call_once(once, [] { std::cout << "once\n"; });
                for (int i = 0; i < 100; i++) {
                    try {
                        std::unique_lock held(lock);
                        throw total++;
                    } catch (int) {
                        tally.count++;
                    }
                }
            });
    }
    std::cout << total << ' ' << ended << ' ' << tally.count << '\n';

    try {
        std::async(std::launch::async, [] { throw std::domain_error("from a thread"); }).get();
    } catch (const std::domain_error &error) {
        std::cout << error.what() << '\n';
    }
    std::mutex mutex;
    // cppcheck-suppress localMutex ; a condition variable needs one
    std::unique_lock held(mutex);
    std::cout << std::condition_variable().wait_for(held, 1ms, [] { return false; }) << '\n';
    std::cout << (std::promise<int>().get_future().wait_for(1ms) == std::future_status::ready) << '\n';
}

int main() {
    std::locale::global(std::locale(""));
    streams();
    containers();
    files();
    threads();
    std::cout << "done" << std::endl;
}
