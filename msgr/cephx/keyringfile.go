package cephx

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/rs/zerolog"
)

const (
	maxKeyringSize = 16 << 20
	// keyringGrace is long enough to replace a file in, and too short to keep a revoked key.
	keyringGrace = time.Minute
)

var errStale = errors.New("cephx: no key is in force")

// ReadKeyring reads a keyring file, of at most 16 MiB, once.
func ReadKeyring(path string) (Keyring, error) {
	file := KeyringFile{path: path}
	err := file.reload()
	return file.keyring, err
}

// A KeyringFile is a keyring that follows its file, so that keys can be rotated
// without a restart. It holds no goroutine or descriptor.
type KeyringFile struct {
	path   string
	logger zerolog.Logger

	mu      sync.Mutex
	text    []byte
	keyring Keyring
	readAt  time.Time // when the file was last good
	err     error     // why it is not now
}

// FollowKeyring reads a keyring file now, and again for each lookup. While the
// file is missing or malformed the logger is told why, and its last good contents
// stay in force until a minute after they were read. After that it has no keys.
// Replace the file by renaming another over it.
func FollowKeyring(path string, logger zerolog.Logger) (*KeyringFile, error) {
	f := &KeyringFile{path: path, logger: logger, readAt: time.Now()}
	if err := f.reload(); err != nil {
		return nil, err
	}
	// A pipe, such as a shell's <(...), has nothing to say a second time.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		f.path = ""
	}
	return f, nil
}

// Lookup implements [Keys].
func (f *KeyringFile) Lookup(name string) (Entry, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.path == "" {
		return f.keyring.Lookup(name)
	}
	err := f.reload()
	if err == nil {
		f.readAt = time.Now()
	} else if f.err == nil || err.Error() != f.err.Error() {
		f.logger.Error().Err(err).Time("until", f.readAt.Add(keyringGrace)).Msg("the keyring's earlier contents are in force only for now")
	}
	if f.err = err; f.isStale() {
		return Entry{}, false
	}
	return f.keyring.Lookup(name)
}

func (f *KeyringFile) isStale() bool { return f.err != nil && time.Since(f.readAt) >= keyringGrace }

// fault returns why the file has no keys, if that is so.
func (f *KeyringFile) fault() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.isStale() {
		return fmt.Errorf("%w: %w", errStale, f.err)
	}
	return nil
}

// reload goes by the contents, since two writes can share a modification time.
func (f *KeyringFile) reload() error {
	file, err := os.Open(f.path)
	if err != nil {
		return fmt.Errorf("cephx: keyring: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxKeyringSize+1))
	switch {
	case err != nil:
		return fmt.Errorf("cephx: keyring: %w", err)
	case len(text) > maxKeyringSize:
		return fmt.Errorf("cephx: keyring %s: it is larger than %d MiB", f.path, maxKeyringSize>>20)
	case f.keyring != nil && bytes.Equal(text, f.text):
		return nil
	}
	keyring, err := ParseKeyring(text)
	if err != nil {
		return fmt.Errorf("cephx: keyring %s: %w", f.path, err)
	}
	f.text, f.keyring = text, keyring
	return nil
}
