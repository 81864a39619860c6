package cephx

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

const (
	keyTypeAES = 1
	keySize    = 16

	// Ceph fixes both. The marker stands in for an authentication tag.
	sealIV     = "cephsageyudagreg"
	sealMarker = "\x01\x55\xaa\x26\x88\xad\x9c\x00\xff"
)

// A Key is a cephx secret. The zero Key is no key.
type Key struct {
	// fmt reaches into unexported fields, but does not follow this pointer.
	secret               *string
	seconds, nanoseconds uint32 // when it was made
}

// GenerateKey returns a new random key.
func GenerateKey() Key {
	secret, now := string(randomBytes(keySize)), time.Now()
	return Key{&secret, uint32(now.Unix()), uint32(now.Nanosecond())}
}

// ParseKey reads a key as a keyring spells it, and as `ceph auth get-key` prints
// it: 40 characters of base64.
func ParseKey(text string) (Key, error) {
	raw, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(text), "="))
	if err != nil {
		return Key{}, fmt.Errorf("the key is not base64: %w", err)
	}
	r := reader{rest: raw}
	key := r.key()
	if err := r.end(); err != nil {
		return Key{}, fmt.Errorf("not a cephx key, which has 40 characters and starts with AQ: %w", err)
	}
	return key, nil
}

// Reveal returns the key as a keyring spells it.
func (k Key) Reveal() string {
	if k.IsZero() {
		return ""
	}
	return base64.StdEncoding.EncodeToString(writer{}.key(k))
}

// IsZero reports whether k is no key.
func (k Key) IsZero() bool { return k.secret == nil }

// Equal reports, in constant time, whether two keys hold the same secret.
func (k Key) Equal(other Key) bool { return subtle.ConstantTimeCompare(k.bytes(), other.bytes()) == 1 }

// Format prints "[redacted]", whatever the verb.
func (Key) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "[redacted]") }

func (k Key) bytes() []byte {
	if k.IsZero() {
		return nil
	}
	return []byte(*k.secret)
}

func (k Key) cipher() cipher.Block {
	block, err := aes.NewCipher(k.bytes())
	if err != nil {
		panic("cephx: use of the zero Key")
	}
	return block
}

// seal encrypts plain with AES-CBC, as Ceph does.
func (k Key) seal(plain []byte) []byte {
	text := append([]byte(sealMarker), plain...)
	padding := aes.BlockSize - len(text)%aes.BlockSize
	text = append(text, bytes.Repeat([]byte{byte(padding)}, padding)...)
	cipher.NewCBCEncrypter(k.cipher(), []byte(sealIV)).CryptBlocks(text, text)
	return text
}

var errSeal = errors.New("it is sealed with another key")

// open undoes seal. Bad padding and a bad marker take the same time and give the
// same error, because telling them apart would let a peer decrypt.
func (k Key) open(sealed []byte) ([]byte, error) {
	if len(sealed) == 0 || len(sealed)%aes.BlockSize != 0 {
		return nil, errSeal
	}
	text := make([]byte, len(sealed))
	cipher.NewCBCDecrypter(k.cipher(), []byte(sealIV)).CryptBlocks(text, sealed)

	padding := int(text[len(text)-1])
	good := subtle.ConstantTimeCompare(text[:len(sealMarker)], []byte(sealMarker)) &
		subtle.ConstantTimeLessOrEq(1, padding) &
		subtle.ConstantTimeLessOrEq(padding, min(aes.BlockSize, len(text)-len(sealMarker)))
	for i := 1; i <= aes.BlockSize; i++ {
		good &= subtle.ConstantTimeLessOrEq(padding+1, i) | subtle.ConstantTimeByteEq(text[len(text)-i], byte(padding))
	}
	if good != 1 {
		return nil, errSeal
	}
	return text[len(sealMarker) : len(text)-padding], nil
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // It never fails.
	return b
}

// randomNonce is never zero, which Ceph takes for no challenge at all.
func randomNonce() uint64 { return max(le.Uint64(randomBytes(8)), 1) }
