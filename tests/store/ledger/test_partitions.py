from itertools import product

from stream_dp.store.ledger.journal_records import Partitions


def test_a_shard_reads_exactly_the_records_that_can_hold_its_users_however_users_were_divided_then():
    shards = [
        Partitions(total, tuple(range(index, total, count)))
        for total, count in [(1, 1), (2, 2), (32, 2), (30, 3), (16, 3), (4, 4), (16, 4), (12, 4)]
        for index in range(count)
    ]
    # All the totals divide 480.
    users = {each: {user for user in range(480) if user % each.total in each.own} for each in shards}
    for one, other in product(shards, shards):
        assert one.may_overlap(other) == bool(users[one] & users[other]), (one, other)
