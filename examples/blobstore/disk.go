package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// A blobID is the SHA-256 of a blob. Putting a blob twice is therefore harmless,
// and a reader can check what it gets.
type blobID [sha256.Size]byte

var (
	logBucket   = []byte("log")   // index: term, then the entry's data (a blobID and its blob)
	blobBucket  = []byte("blobs") // blobID: index, for committed entries
	stateBucket = []byte("state")

	hardStateKey = []byte("hard state")
	appliedKey   = []byte("applied")
)

// A disk is a node's durable state, and its raft.Storage. Blobs are never
// deleted, so the log itself is the store and needs no snapshots.
type disk struct {
	db     *bbolt.DB
	voters []uint64
}

func openDisk(path string, nodes int) (*disk, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second})
	if err != nil {
		return nil, err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		for _, name := range [][]byte{logBucket, blobBucket, stateBucket} {
			if _, err := tx.CreateBucketIfNotExists(name); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	d := &disk{db: db}
	for id := range uint64(nodes) {
		d.voters = append(d.voters, id+1)
	}
	return d, nil
}

func encode(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

func decode(b []byte) uint64 {
	if b == nil {
		return 0
	}
	return binary.BigEndian.Uint64(b)
}

// save writes and applies what raft has ready, in one synced transaction.
func (d *disk) save(ready raft.Ready) error {
	if len(ready.Entries)+len(ready.CommittedEntries) == 0 && raft.IsEmptyHardState(ready.HardState) {
		return nil
	}
	return d.db.Update(func(tx *bbolt.Tx) (err error) {
		put := func(bucket, key, value []byte) { err = errors.Join(err, tx.Bucket(bucket).Put(key, value)) }
		if len(ready.Entries) > 0 { // They replace any uncommitted tail.
			log := tx.Bucket(logBucket)
			for index := ready.Entries[0].GetIndex(); err == nil && log.Get(encode(index)) != nil; index++ {
				err = log.Delete(encode(index))
			}
		}
		for _, entry := range ready.Entries {
			put(logBucket, encode(entry.GetIndex()), append(encode(entry.GetTerm()), entry.Data...))
		}
		for _, entry := range ready.CommittedEntries {
			if len(entry.Data) >= sha256.Size { // A new leader's first entry is empty.
				put(blobBucket, entry.Data[:sha256.Size], encode(entry.GetIndex()))
			}
			put(stateBucket, appliedKey, encode(entry.GetIndex()))
		}
		if !raft.IsEmptyHardState(ready.HardState) {
			state, marshalErr := proto.Marshal(ready.HardState)
			err = errors.Join(err, marshalErr)
			put(stateBucket, hardStateKey, state)
		}
		return err
	})
}

// view lends fn a value, which is nil if there is none.
func (d *disk) view(bucket, key []byte, fn func(value []byte)) {
	// This fails only once the disk is closed, when nothing reads it.
	_ = d.db.View(func(tx *bbolt.Tx) error {
		fn(tx.Bucket(bucket).Get(key))
		return nil
	})
}

func (d *disk) number(bucket, key []byte) (n uint64) {
	d.view(bucket, key, func(value []byte) { n = decode(value) })
	return n
}

func (d *disk) applied() uint64    { return d.number(stateBucket, appliedKey) }
func (d *disk) has(id blobID) bool { return d.number(blobBucket, id[:]) != 0 }

// blob returns a blob that the disk has.
func (d *disk) blob(id blobID) []byte {
	return d.entry(d.number(blobBucket, id[:])).Data[sha256.Size:]
}

func (d *disk) entry(index uint64) (entry *raftpb.Entry) {
	d.view(logBucket, encode(index), func(value []byte) {
		entry = &raftpb.Entry{Index: &index, Term: new(decode(value)), Data: bytes.Clone(value[8:])}
	})
	return entry
}

func (d *disk) InitialState() (state *raftpb.HardState, members *raftpb.ConfState, err error) {
	state = &raftpb.HardState{}
	d.view(stateBucket, hardStateKey, func(value []byte) { err = proto.Unmarshal(value, state) })
	return state, &raftpb.ConfState{Voters: d.voters, AutoLeave: new(false)}, err
}

func (d *disk) Entries(from, to, maxSize uint64) (entries []*raftpb.Entry, err error) {
	for size := uint64(0); from < to; from++ {
		entry := d.entry(from)
		if size += uint64(proto.Size(entry)); size > maxSize && entries != nil {
			break
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

func (d *disk) LastIndex() (last uint64, err error) {
	err = d.db.View(func(tx *bbolt.Tx) error {
		key, _ := tx.Bucket(logBucket).Cursor().Last()
		last = decode(key)
		return nil
	})
	return last, err
}

func (d *disk) Term(index uint64) (uint64, error) { return d.number(logBucket, encode(index)), nil }
func (d *disk) FirstIndex() (uint64, error)       { return 1, nil }

func (d *disk) Snapshot() (*raftpb.Snapshot, error) {
	return nil, raft.ErrSnapshotTemporarilyUnavailable
}
