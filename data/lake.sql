-- Makes the sample lake. From the repository's root: rm -r data/lake; dpp -f data/lake.sql
CREATE VIEW calendar AS
SELECT DATE '2024-03-01' + n AS day, n
FROM generate_series(0, 6) AS numbers(n);

CREATE EXTERNAL TABLE sales (shop VARCHAR, amount BIGINT, day DATE)
STORED AS PARQUET PARTITIONED BY (day) LOCATION 'data/lake/sales/';

CREATE VIEW shops(shop, base) AS VALUES ('north', 10), ('south', 20), ('west', 30);

INSERT INTO sales SELECT shop, base + n, day FROM calendar, shops;

COPY (SELECT day, n IN (1, 2) AS holiday FROM calendar) TO 'data/lake/days/days.parquet';
