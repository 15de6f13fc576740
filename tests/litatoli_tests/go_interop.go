// Checks Litatoli's checkpoints, cosignatures and proofs with Go's sumdb/note and sumdb/tlog. go_interop.py runs it.
package main

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"reflect"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type input struct {
	Lines, Proofs, Submissions []string
	LogKey, WitnessKey         string
}

// witness is a note.Verifier for c2sp.org/tlog-cosignature, which sumdb/note does not know.
type witness struct {
	name string
	id   uint32
	key  ed25519.PublicKey
}

func (w witness) Name() string    { return w.name }
func (w witness) KeyHash() uint32 { return w.id }
func (w witness) Verify(text, signature []byte) bool {
	message := fmt.Sprintf("cosignature/v1\ntime %d\n%s", binary.BigEndian.Uint64(signature), text)
	return ed25519.Verify(w.key, []byte(message), signature[8:])
}

func parseWitness(key string) witness {
	parts := strings.SplitN(key, "+", 3)
	id := must(strconv.ParseUint(parts[1], 16, 32))
	return witness{parts[0], uint32(id), must(base64.StdEncoding.DecodeString(parts[2]))[1:]}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func require(holds bool, what string) {
	if !holds {
		log.Fatal("not true: ", what)
	}
}

func number(line, prefix string) int64 {
	return must(strconv.ParseInt(strings.TrimPrefix(line, prefix), 10, 64))
}

func hashes(lines []string) []tlog.Hash {
	parsed := []tlog.Hash{}
	for _, line := range lines {
		parsed = append(parsed, must(tlog.ParseHash(line)))
	}
	return parsed
}

func main() {
	var given input
	check(json.NewDecoder(os.Stdin).Decode(&given))
	verifiers := note.VerifierList(must(note.NewVerifier(given.LogKey)), parseWitness(given.WitnessKey))

	var stored []tlog.Hash
	tree := tlog.HashReaderFunc(func(indexes []int64) (found []tlog.Hash, _ error) {
		for _, index := range indexes {
			found = append(found, stored[index])
		}
		return found, nil
	})
	for index, line := range given.Lines {
		stored = append(stored, must(tlog.StoredHashes(int64(index), []byte(line), tree))...)
	}

	// open returns the lines before a file's checkpoint, and that checkpoint's size and root.
	open := func(file string, signatures int) ([]string, int64, tlog.Hash) {
		front, signed, _ := strings.Cut(file, "\n\n")
		opened := must(note.Open([]byte(signed), verifiers))
		require(len(opened.Sigs) == signatures, "every signature verifies")
		require(bytes.Equal(must(note.Sign(opened)), []byte(signed)), "Go writes the same note")
		text := strings.Split(opened.Text, "\n")
		size, root := number(text[1], ""), must(tlog.ParseHash(text[2]))
		require(root == must(tlog.TreeHash(size, tree)), "Go finds the same root")
		return strings.Split(front, "\n"), size, root
	}

	for _, proof := range given.Proofs {
		front, size, root := open(proof, 2)
		entry := must(base64.StdEncoding.DecodeString(strings.TrimPrefix(front[1], "extra ")))
		index, path := number(front[2], "index "), tlog.RecordProof(hashes(front[3:]))
		check(tlog.CheckRecord(path, size, root, index, tlog.RecordHash(entry)))
		require(reflect.DeepEqual(path, must(tlog.ProveRecord(size, index, tree))), "Go makes the same inclusion proof")
	}
	for _, submission := range given.Submissions {
		front, size, root := open(submission, 1)
		old, path := number(front[0], "old "), tlog.TreeProof(hashes(front[1:]))
		check(tlog.CheckTree(path, size, root, old, must(tlog.TreeHash(old, tree))))
		require(reflect.DeepEqual(path, must(tlog.ProveTree(size, old, tree))), "Go makes the same consistency proof")
	}
	fmt.Printf("Go agrees on %d inclusion and %d consistency proofs\n", len(given.Proofs), len(given.Submissions))
}
