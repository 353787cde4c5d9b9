import asyncio
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.search.sets import load, read_tables
from kingbase_mcp.model.schema import Item
from kingbase_mcp.search.index import SearchIndex
from kingbase_mcp.search.selection import answer
from kingbase_mcp.search.words import initials, stem, words

BYSTANDERS = "language: a\norganic: b\ncorporate: c"


def index_of(*tables):
    return asyncio.run(SearchIndex.build(read_tables("s", "\n".join(tables))))


def names(index, question, limit=10):
    return [hit.item.name for hit in answer(index, question, limit=limit).hits]


def guesses(*tables):
    index = index_of(*tables)
    return {
        f"{index.items[source].name}.{column}>{index.items[target].name}.{key}"
        for source, (column,), target, (key,), basis, _ in index.joins.among(range(len(tables)))
        if basis == "guessed"
    }


def test_names_are_cut_into_words():
    assert words("HTTPStatusCode userIDs order_2024 Größe ＳＫＵ 客户id") == [
        "http", "status", "code", "user", "ids", "order", "2024", "größe", "sku", "id",
    ]  # fmt: skip


@pytest.mark.parametrize(
    "forms",
    [
        "city cities", "movie movies", "address addresses", "status statuses", "box boxes", "person people",
        "ship ships shipped shipping", "rate rates rated rating ratings", "employee employees", "use uses",
    ],
)  # fmt: skip
def test_inflections_share_a_stem(forms):
    assert len({stem(form) for form in forms.split()}) == 1


def test_initials():
    assert initials("客户信息啊座鑫") == "khxxaz?"


@pytest.mark.parametrize(
    ("question", "table"),
    [
        ("sales invoices", "SalesInvoice: x"),
        ("invoices", "tblinvoicehdr: x"),
        ("salesinvoices", "sales_invoice: x"),
        ("air lines", "airline: x"),
        ("inspections", "t_insp: x"),
        ("branches", "brnch: x"),
        ("insp", "inspection: x"),
        ("inspected", "inspection: x"),
        ("net promoter score", "t: nps"),
        ("invioce", "invoice: x"),
        ("clients", "customer: x"),
        ("有多少供应商", "supplier: x"),
        ("suppliers", "t1 供应商档案: x"),
        ("上月退货原因有哪些", "t1: f1 退货原因"),
        ("科研项目", "kyxm: x"),
        ("药", "t1 药品目录: x"),
        ("every", "every: x"),
    ],
)
def test_a_word_finds_its_other_spellings(question, table):
    assert names(index_of(table, BYSTANDERS), question) == [table.split()[0].rstrip(":")]


def test_a_word_is_not_found_inside_another():
    assert names(index_of(BYSTANDERS), "age") == []


def test_a_table_comes_before_those_that_only_mention_it():
    index = index_of("order_log: id*", "orders: id*", "parcel: id*, order_id>orders")
    assert names(index, "order")[0] == "orders"


def test_a_name_that_is_typed_comes_first():
    index = index_of("order_item: a", "item_order: b", "orders: item")
    assert names(index, "rows of order_item")[0] == "order_item"
    assert names(index, "ITEM_ORDER")[0] == "item_order"


def test_tables_that_join_beat_namesakes_that_do_not():
    index = index_of(
        "a_author: id*", "a_book: id*", "b_author: id*", "b_book: id*", "x: p>b_author, q>b_book"
    )
    assert set(names(index, "books by author", limit=3)) == {"b_author", "b_book", "x"}


def test_two_link_tables_in_a_row_are_added():
    index = index_of("album: id*", "x: id*, p>album", "y: p>x, q>buyer", "buyer: id*")
    found = answer(index, "album buyers", limit=2)
    assert {item.name for item in found.links} == {"x", "y"}
    assert len(found.conditions) == 3


def test_a_long_path_between_hits_is_whole():
    index = index_of(
        "album: id*", "a: id*, p>album", "b: id*, p>a", "c: id*, p>b", "d: p>c, q>buyer", "buyer: id*"
    )
    assert {item.name for item in answer(index, "album buyers", limit=2).links} == {"a", "b", "c", "d"}


@pytest.mark.parametrize("column", ["tenant_id", "created_by", "update_user_id"])
def test_a_shared_tenant_or_author_is_no_path(column):
    index = index_of("x: id*", f"album: id*, {column}>x", f"buyer: id*, {column}>x")
    assert answer(index, "album buyers", limit=2).links == []


@pytest.mark.parametrize("question", ["rental_rate", "average rental rate"])
def test_the_table_that_owns_a_column_comes_first(question):
    index = index_of("rental: id*, rental_date, f>film", "film: id*, rental_rate", BYSTANDERS)
    assert names(index, question)[0] == "film"


def test_a_table_that_others_hang_on_beats_its_equal():
    index = index_of("a_item: id*", "zz_item: id*", *(f"t{n}: p>zz_item" for n in range(3)))
    assert names(index, "items")[0] == "zz_item"


def test_only_what_changed_is_indexed_again_and_the_result_is_the_same(monkeypatch):
    items, questions = load()
    earlier = asyncio.run(SearchIndex.build(items))
    changed = [Item("shop", "a"), replace(items[0], comment="zebra"), *map(replace, items[1:-1])]
    fresh, added, add = asyncio.run(SearchIndex.build(changed)), [], SearchIndex._add
    monkeypatch.setattr(
        SearchIndex, "_add", lambda index, at: (added.append(index.items[at]), add(index, at))
    )
    updated = asyncio.run(SearchIndex.build(changed, earlier=earlier))
    assert added == changed[:2]
    for question in ["zebra", items[-1].name, *(question for question, _ in questions["tuning"])]:
        assert answer(updated, question) == answer(fresh, question)


def test_shards_do_not_crowd_out_other_tables():
    index = index_of(*(f"sales_{year}: amount, region" for year in range(1900, 2000)), "sales_region_boss: x")
    assert "sales_region_boss" in names(index, "sales amount by region")
    assert names(index, "sales amount in 1987")[0] == "sales_1987"


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        (["cities: id", "trip: id, from_city_id"], {"trip.from_city_id>cities.id"}),
        (["tbl_User: Id*", "post: Id*, UserId"], {"post.UserId>tbl_User.Id"}),
        (["author: aid", "by: aid, pid", "paper: pid*"], {"by.aid>author.aid", "by.pid>paper.pid"}),
        (["customer: c_custkey*", "orders: o_orderkey*, o_custkey"], {"orders.o_custkey>customer.c_custkey"}),
        (["crm_user: id*", "hr_user: id*", "hr_leave: id*, user_id"], {"hr_leave.user_id>hr_user.id"}),
        (["t1 仓库档案: fid* 主键", "t2: fid* 主键, fk 仓库ID"], {"t2.fk>t1.fid"}),
        (["film: id*", "tb_actor: id*", "film_actor: actor_id"], {"film_actor.actor_id>tb_actor.id"}),
        (["nurse: id*", "shift: id*, nurse"], {"shift.nurse>nurse.id"}),
        (["t1: f01* 客户编号", "t2: f01 序号"], set()),
        (["a: id*, name, code", "b: id*, name, code"], set()),
        (["aa_user: id*", "bb_user: id*", "post: id*, user_id"], set()),
        (["city: id*", "car: id*", "trip: id*, city_id, c>car"], set()),
        (["sy_dept: id*, leader_user_id", "sy_users: id*, dept_id"],
         {"sy_dept.leader_user_id>sy_users.id", "sy_users.dept_id>sy_dept.id"}),
        (["sy_users 用户信息表: id* 用户ID", "sy_message 站内信: id* 用户ID"], set()),
        (["in_config: id*", "in_file_config: id*", "in_file: id*, config_id", "in_file_part: id*, config_id"],
         {"in_file.config_id>in_file_config.id", "in_file_part.config_id>in_file_config.id"}),
        (["goods: id*", "order_goods: id*, goods_id", "order_log: id*, goods_id"],
         {"order_goods.goods_id>goods.id", "order_log.goods_id>goods.id"}),
        (["users: id*", "social_user: id*", "social_bind: id*, user_id, social_user_id"],
         {"social_bind.user_id>users.id", "social_bind.social_user_id>social_user.id"}),
        (["wallet: id*", "wallet_transaction: id*", "event: id*, transaction_id"], set()),
        (["customer: id*", "event: id*, external_customer_id"], set()),
        (["users: id*", "post: id*, author_id, closed_by"],
         {"post.author_id>users.id", "post.closed_by>users.id"}),
        (["users: id*", "admin: id*", "post: id*, author_id"], set()),
        (["bill_head: id*", "cash_head: id*", "bill: id*", "cash: id*", "bill_item: id*, header_id"],
         {"bill_item.header_id>bill_head.id"}),
        (["store: party_id*", "seller: party_id*"], set()),
        (["menu: id*, parent_id"], {"menu.parent_id>menu.id"}),
    ],
)  # fmt: skip
def test_joins_are_guessed_only_where_names_tell(tables, expected):
    assert guesses(*tables) == expected


def test_no_join_is_guessed_between_unlike_types():
    city, trip = read_tables("s", "city: id*\ntrip: id*, city_id")
    index = asyncio.run(SearchIndex.build([city, replace(trip, types=["text", "date"])]))
    assert not any(index.joins.neighbours)


def test_the_tuning_questions_keep_their_recall():
    items, questions = load()
    index = asyncio.run(SearchIndex.build(items))
    found = [
        needed <= {(hit.item.schema, hit.item.name) for hit in answer(index, question).hits}
        for question, needed in questions["tuning"]
    ]
    assert sum(found) / len(found) >= 0.88


WORDS = st.sampled_from(["user", "admin", "order", "goods", "sys", "trade", "head", "parent", "author"])
PHRASES = st.lists(WORDS, min_size=1, max_size=2).map("_".join)
SCHEMAS = st.dictionaries(PHRASES, st.lists(PHRASES, max_size=3, unique=True), min_size=3, max_size=9)


@settings(max_examples=200)
@given(SCHEMAS, st.integers(0, 2))
def test_guesses_after_a_change_are_those_of_a_fresh_index(tables, at):
    items = index_of(
        *(", ".join([f"{name}: id*", *(f"{c}_id" for c in tables[name])]) for name in tables)
    ).items
    fewer = [*items[:at], *items[at + 1 :]]
    for before, after in (items, fewer), (fewer, items):
        updated = asyncio.run(SearchIndex.build(after, earlier=asyncio.run(SearchIndex.build(before))))
        assert updated.joins.outgoing == asyncio.run(SearchIndex.build(after)).joins.outgoing


PIECES = st.lists(
    st.sampled_from(["id", "_", "a", "S", "user", "表", "编号", "1", " ", "."]) | st.text(max_size=2),
    max_size=4,
)
NAMES = PIECES.map("".join)


@settings(max_examples=150)
@given(st.dictionaries(NAMES, st.lists(NAMES, max_size=3, unique=True), max_size=5), NAMES, NAMES)
def test_any_names_give_distinct_hits_within_the_limit(tables, comment, question):
    items = [
        Item("s", name, "table", comment, columns, ["text"] * len(columns), columns[::-1])
        for name, columns in tables.items()
    ]
    found = names(asyncio.run(SearchIndex.build(items)), question, limit=3)
    assert len(set(found)) == len(found) <= 3
