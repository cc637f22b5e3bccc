"""A lake like a web shop's: text and far-apart keys, skew, and rows that were sent twice."""

from pathlib import Path

import duckdb

import lakes

MACROS = """
CREATE MACRO unit(n, salt) AS (hash(n, salt) % 1000003) / 1000003.0;
CREATE MACRO skewed(n, salt, size) AS floor(pow(unit(n, salt), 2.5) * size)::BIGINT;
CREATE MACRO pick(n, salt, choices) AS choices[1 + skewed(n, salt, len(choices))];
CREATE MACRO user_key(n) AS md5('user' || n)::UUID::VARCHAR;
CREATE MACRO far_key(n) AS (hash(n, 'far') >> 2)::BIGINT;
CREATE MACRO country(n) AS pick(n, 'country', ['US', 'DE', 'IN', 'GB', 'BR', 'FR', 'JP',
    'CA', 'MX', 'PL', 'NG', 'NZ']);
"""


def tables(events: int) -> dict[str, tuple[str, str | None]]:
    """Each table's query, and its partition column."""
    users, orders = events // 20, events // 6
    return {
        "calendar": (
            """SELECT DATE '2024-01-01' + n::INT AS day, n // 7 AS week,
            n % 23 = 5 AS holiday
            FROM range(366) r(n)""",
            None,
        ),
        "campaigns": (
            """SELECT 'cmp-' || n AS campaign, pick(n, 'channel', ['search',
            'social', 'mail', 'video']) AS channel,
            DATE '2024-01-01' + (n % 80)::INT AS first_day,
            DATE '2024-01-01' + (n % 80 + 6)::INT AS last_day
            FROM range(500) r(n)""",
            None,
        ),
        "accounts": (
            """SELECT 'acct_' || md5(n::VARCHAR)[:12] AS account_id, pick(n,
            'tier', ['free', 'team', 'business', 'enterprise']) AS tier,
            'industry ' || n % 40 AS industry FROM range(50000) r(n)""",
            None,
        ),
        "products": (
            """SELECT far_key(n) AS product_id, 'category ' || skewed(n,
            'category', 60) AS category,
            'brand ' || n % 2000 AS brand, (1 + unit(n, 'price') * 400)::DECIMAL(9, 2)
            AS price FROM range(200000) r(n)""",
            None,
        ),
        "users": (
            f"""SELECT user_key(n) AS user_id, 'acct_' || md5(skewed(n, 'account',
            50000)::VARCHAR)[:12] AS account_id,
            DATE '2023-07-01' + (hash(n, 'signup') % 270)::INT AS signup_day,
            country(n) AS home,
            n % 97 = 3 AS is_test, 'person' || n || '@example.com' AS mail
            FROM range({users}) r(n)""",
            None,
        ),
        "events": (
            f"""SELECT md5(n::VARCHAR)[:16] AS event_id,
            TIMESTAMP '2024-01-01' + to_microseconds((n * (90 * 86400e6 / {events}))::BIGINT)
                AS seen,
            user_key(skewed(n // 8, 'user', {users})) AS user_id, far_key(n // 8) AS session_id,
            pick(n, 'kind', ['view', 'click', 'search', 'cart', 'checkout', 'purchase',
            'error']) AS kind,
            'https://shop.example/' || pick(n, 'part', ['item', 'list', 'help',
            'blog']) || '/' || skewed(n, 'page', 300000) AS url,
            far_key(skewed(n, 'product', 200000)) AS product_id,
            CASE WHEN n // 8 % 3 = 0 THEN 'cmp-' || skewed(n // 8, 'campaign',
            500) END AS campaign,
            country(n // 8) AS country, (20 + skewed(n, 'wait', 3000))::INT AS wait_ms,
            seen::DATE AS day
            FROM range({events}) r(n)""",
            "day",
        ),
        "orders": (
            f"""SELECT 'ord-' || md5(m::VARCHAR)[:14] AS order_id,
            user_key(skewed(m, 'buyer', {users})) AS user_id,
            far_key(skewed(m, 'product', 200000)) AS product_id, pick(n, 'status',
            ['paid', 'shipped', 'returned']) AS status,
            (1 + unit(m, 'total') * 900)::DECIMAL(12, 2) AS total, n AS change,
            DATE '2024-01-01' + (n * 90 // {orders})::INT AS day
            FROM (SELECT n, CASE WHEN n % 4 = 3 THEN greatest(n - 1 - (hash(n) % 50000)::BIGINT,
                    0) ELSE n END AS m
                  FROM range({orders}) r(n))""",
            "day",
        ),
    }


def events(millions: int) -> Path:
    def make(lake: Path) -> None:
        db = duckdb.connect()
        db.sql(MACROS)
        for name, (query, key) in tables(millions * 1_000_000).items():
            (lake / name).mkdir()
            target = lake / name if key else lake / name / "0.parquet"
            db.sql(query).write_parquet(str(target), partition_by=[key] if key else None)

    return lakes.made_once(f"events-{millions}", make)
