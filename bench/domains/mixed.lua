-- Calls, allocation, arithmetic, sorting and strings, in roughly equal parts.

local function fibonacci(n) return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2) end
print(fibonacci(32))

local function tree(depth) return depth == 0 and {} or { tree(depth - 1), tree(depth - 1) } end
local function count(node) return node[1] and 1 + count(node[1]) + count(node[2]) or 1 end
local nodes = 0
for _ = 1, 20 do nodes = nodes + count(tree(14)) end
print(nodes)

local inside = 0
for row = -200, 200 do
    for column = -400, 200 do
        local x, y, step = 0.0, 0.0, 0
        while step < 60 and x * x + y * y < 4 do
            x, y, step = x * x - y * y + column / 200, 2 * x * y + row / 200, step + 1
        end
        inside = inside + step // 60
    end
end
print(inside)

local numbers, seed = {}, 1
for index = 1, 200000 do
    seed = (seed * 48271) % 2147483647
    numbers[index] = seed
end
table.sort(numbers, function(a, b) return a > b end)
print(numbers[1000])

local words, seen, distinct = {}, {}, 0
for index, number in ipairs(numbers) do words[index] = string.format("%x", number):reverse() end
for word in table.concat(words, " "):gsub("%d", "-"):gmatch("%a+") do
    distinct, seen[word] = distinct + (seen[word] and 0 or 1), true
end
print(distinct)
