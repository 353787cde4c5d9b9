from tests.support.client import serve


def test_export_and_import(stand_in, tmp_path):
    env = {"FILES_DIR": str(tmp_path), "ACCESS_MODE": "readwrite"}
    with serve(stand_in.database.env | env) as client:
        sql = "SELECT order_id + 10 AS order_id, buyer_id, amount AS 金额 FROM orders"
        client.ok("kb_export", sql=sql, file="orders.csv")
        client.ok("kb_import", file="orders.csv", table="orders")
        assert "3 inserted" in client.ok("kb_import", file="orders.csv", table="orders", confirmed=True)
