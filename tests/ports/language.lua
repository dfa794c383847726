-- Lua's release has no tests. These reach the parts of it that lean on the compiler and the C library.

local failures = 0

local function case(name, body)
    local passed, why = pcall(body)
    print((passed and "PASS: " or "FAIL: ") .. name)
    if not passed then
        print(why)
        failures = failures + 1
    end
end

case("errors unwind through C", function()
    local passed, thrown = pcall(table.sort, { 3, 2, 1 }, function() error({ code = 7 }) end)
    assert(not passed and thrown.code == 7)
end)

case("deep recursion is caught", function()
    local function inLua() return 1 + inLua() end
    local function inC() return (string.gsub("x", ".", inC)) end
    assert(select(2, pcall(inLua)):find("stack overflow") and select(2, pcall(inC)):find("stack overflow"))
end)

case("coroutines yield across pcall", function()
    local sum = 0
    for value in coroutine.wrap(function() for i = 1, 1000 do pcall(coroutine.yield, i) end end) do sum = sum + value end
    assert(sum == 500500)
end)

case("numbers", function()
    assert(string.format("%.15g %a %5.2f", math.pi, 0.75, math.exp(1)) == "3.14159265358979 0x1.8p-1  2.72")
    assert(tonumber("0x1p-2") == 0.25 and math.maxinteger + 1 == math.mininteger and -7 // 2 == -4)
    assert(math.abs(math.sin(1) ^ 2 + math.cos(1) ^ 2 - 1) < 1e-15 and math.fmod(7.5, 2) == 1.5)
end)

case("strings", function()
    assert(string.unpack(">i3", string.pack(">i3", -2)) == -2 and utf8.len("naïve") == 5)
    assert(("ab"):rep(1e6):find("ba", -5, true) == 1999996 and ("f(a(b))"):match("%b()") == "(a(b))")
end)

case("the collector runs finalisers", function()
    local collected = 0
    for _ = 1, 1e4 do setmetatable({}, { __gc = function() collected = collected + 1 end }) end
    collectgarbage()
    assert(collected == 1e4)
end)

case("dumped code loads", function() assert(load(string.dump(function(x) return x * 2 end), "", "b")(21) == 42) end)

case("files", function()
    local file = io.tmpfile()
    assert(file:write("12 line\nrest"):seek("set") == 0)
    assert(table.concat({ file:read("n", "l", "a") }, "|") == "12| line|rest")
end)

case("commands", function()
    assert(io.popen("echo shell | tr a-z A-Z"):read("l") == "SHELL")
    assert(select(3, os.execute("exit 3")) == 3 and select(2, os.execute("kill $$")) == "signal")
end)

case("dates", function() assert(os.date("!%F %T", 86400 * 365) == "1971-01-01 00:00:00") end)

os.exit(failures == 0)
