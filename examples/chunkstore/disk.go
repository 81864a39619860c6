package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const maxChunk = 4 << 20

// A chunkID is the SHA-256 of a chunk, in hexadecimal. So a chunk never changes, and writing it twice is harmless.
type chunkID string

var validID = regexp.MustCompile(`^[0-9a-f]{64}$`)

func idOf(data []byte) chunkID { return chunkID(fmt.Sprintf("%x", sha256.Sum256(data))) }

// A disk has a file for each chunk. One is written in staging, and moves to chunks when it is whole.
type disk struct{ chunks, staging string }

func openDisk(dir string) (disk, error) {
	d := disk{chunks: filepath.Join(dir, "chunks"), staging: filepath.Join(dir, "staging")}
	return d, errors.Join(os.RemoveAll(d.staging), os.MkdirAll(d.staging, 0o700), os.MkdirAll(d.chunks, 0o700))
}

// put returns once the chunk is synced. It replaces a damaged copy.
func (d disk) put(id chunkID, data []byte) error {
	if len(data) > maxChunk || idOf(data) != id {
		return msgr.Errorf(msgr.CodeInvalidArgument, "a chunk has at most %d bytes, and its ID is their SHA-256", maxChunk)
	}
	if _, err := d.get(id); err == nil {
		return d.sync()
	}
	file, err := os.CreateTemp(d.staging, "")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), filepath.Join(d.chunks, string(id))); err != nil {
		return err
	}
	return d.sync()
}

func (d disk) sync() error {
	dir, err := os.Open(d.chunks)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (d disk) get(id chunkID) ([]byte, error) {
	if !validID.MatchString(string(id)) {
		return nil, msgr.Errorf(msgr.CodeInvalidArgument, "an ID is 64 hexadecimal digits, in lower case")
	}
	data, err := os.ReadFile(filepath.Join(d.chunks, string(id)))
	if err == nil && idOf(data) != id {
		return nil, msgr.Errorf(msgr.CodeDataLoss, "chunk %s is damaged", id)
	}
	return data, err
}

func (d disk) list() (map[chunkID]bool, error) {
	entries, err := os.ReadDir(d.chunks)
	ids := map[chunkID]bool{}
	for _, entry := range entries {
		ids[chunkID(entry.Name())] = true
	}
	return ids, err
}
