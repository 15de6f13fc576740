import json
from base64 import b64decode
from hashlib import sha256

from litatoli._merkle import Tree, leaf_hash, proves_consistency, proves_inclusion

LEAVES = [bytes.fromhex(leaf) for leaf in ["", "00", "10", "2021", "3031", "40414243", "5051525354555657"]]
LEAVES.append(bytes(range(0x60, 0x70)))


def tree_of(leaves, watch=-1):
    tree = Tree(watch)
    for leaf in leaves:
        tree.add(leaf)
    return tree


def root_by_definition(leaves):
    """RFC 6962 section 2.1."""
    if len(leaves) == 1:
        return sha256(b"\0" + leaves[0]).digest()
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\1" + root_by_definition(leaves[:split]) + root_by_definition(leaves[split:])).digest()


def cases(vectors, name):
    found = json.loads((vectors / "merkle-rfc6962" / name).read_text())
    assert len(found) == 98
    for name, case in found.items():
        yield name, case, [b64decode(node) for node in case["proof"] or []]


def test_inclusion_vectors(vectors):
    for name, case, proof in cases(vectors, "inclusion.json"):
        index, size, root = case["leafIdx"], case["treeSize"], b64decode(case["root"])
        assert proves_inclusion(proof, b64decode(case["leafHash"]), index, size, root) != case["wantErr"], name
        if name[0].isdigit() and not case["wantErr"]:
            tree = tree_of(LEAVES[:size], index)
            assert (tree.root(), tree.inclusion_proof()) == (root, proof)


def test_consistency_vectors(vectors):
    for name, case, proof in cases(vectors, "consistency.json"):
        old, new = b64decode(case["root1"]), b64decode(case["root2"])
        assert proves_consistency(proof, case["size1"], old, case["size2"], new) != case["wantErr"], name
        if name[0].isdigit() and not case["wantErr"]:
            tree = tree_of(LEAVES[: case["size2"]], case["size1"] - 1)
            assert (tree.earlier_root(), tree.root(), tree.consistency_proof()) == (old, new, proof)


def test_every_tree_starts_with_the_empty_one():
    assert tree_of(LEAVES).earlier_root() == tree_of([]).root() == sha256().digest()


def test_every_proof_in_small_trees():
    leaves = [bytes([number]) for number in range(70)]
    roots = {size: root_by_definition(leaves[:size]) for size in range(1, 71)}
    for watch in range(70):
        tree = tree_of(leaves[:watch], watch)
        for size, leaf in enumerate(leaves[watch:], watch + 1):
            tree.add(leaf)
            assert (tree.root(), tree.earlier_root()) == (roots[size], roots[watch + 1])
            assert proves_inclusion(tree.inclusion_proof(), leaf_hash(leaves[watch]), watch, size, roots[size])
            assert proves_consistency(tree.consistency_proof(), watch + 1, roots[watch + 1], size, roots[size])
