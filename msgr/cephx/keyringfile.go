package cephx

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/rs/zerolog"
)

const maxKeyringSize = 16 << 20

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

	mu       sync.Mutex
	text     []byte
	keyring  Keyring
	reported string // the last error that was logged
}

// FollowKeyring reads a keyring file now, and again for each lookup. While the
// file is missing or malformed its last good contents stay in force, and the
// logger is told why. Replace the file by renaming another over it.
func FollowKeyring(path string, logger zerolog.Logger) (*KeyringFile, error) {
	f := &KeyringFile{path: path, logger: logger}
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
	if err := f.reload(); err == nil {
		f.reported = ""
	} else if err.Error() != f.reported {
		f.reported = err.Error()
		f.logger.Error().Err(err).Msg("the keyring's earlier contents stay in force")
	}
	return f.keyring.Lookup(name)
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
