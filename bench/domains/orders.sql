-- Fills, indexes, joins, updates and searches two tables in memory.
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, region INTEGER);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, amount INTEGER, note TEXT);
WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
    INSERT INTO customers SELECT i, printf('customer %x', i * 7919 % 65521), i % 50 FROM n;
WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 250000)
    INSERT INTO orders SELECT i, 1 + i * 48271 % 20000, i * 16807 % 9973, hex(i * 69621 % 1000003) FROM n;
CREATE INDEX by_customer ON orders (customer);
CREATE INDEX by_note ON orders (note);
SELECT region, count(*), sum(amount) FROM customers JOIN orders ON customer = customers.id GROUP BY region;
UPDATE orders SET amount = amount + 1, note = note || 'x' WHERE id % 3 = 0;
DELETE FROM orders WHERE amount % 7 = 0;
SELECT count(DISTINCT amount) FROM orders WHERE note LIKE '%37%';
SELECT max(total) FROM (SELECT sum(amount) OVER (PARTITION BY customer ORDER BY id) AS total FROM orders);
PRAGMA integrity_check;
