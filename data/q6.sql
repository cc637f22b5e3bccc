-- Derived from TPC-DS query 6.
-- In which states did shoppers make at least ten purchases in January 2001 of items that cost
-- over 20% more than the average of their category?
SELECT home.ca_state AS state, count(*) AS purchases
FROM customer_address AS home
JOIN customer AS shopper ON shopper.c_current_addr_sk = home.ca_address_sk
JOIN store_sales AS sale ON sale.ss_customer_sk = shopper.c_customer_sk
JOIN date_dim AS sold_on ON sold_on.d_date_sk = sale.ss_sold_date_sk
JOIN item AS bought ON bought.i_item_sk = sale.ss_item_sk
WHERE sold_on.d_month_seq = (
        SELECT DISTINCT january.d_month_seq
        FROM date_dim AS january
        WHERE january.d_moy = 1 AND january.d_year = 2001
    )
    AND bought.i_current_price > 1.2 * (
        SELECT avg(peer.i_current_price)
        FROM item AS peer
        WHERE peer.i_category = bought.i_category
    )
GROUP BY home.ca_state
HAVING count(*) >= 10
ORDER BY purchases, state
LIMIT 100;
