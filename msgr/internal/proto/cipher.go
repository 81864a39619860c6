package proto

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

const (
	keySize    = 16
	nonceSize  = 12
	secretSize = keySize + 2*nonceSize
)

// KeyBytes is the right value for Config.KeyBytes. With keyLimit, it keeps a key under the
// 390 GB that TLS 1.3 allows AES-GCM.
const KeyBytes = 64 << 30

// A frameKey serves both directions of a socket.
type frameKey struct {
	aead cipher.AEAD
	used uint64 // in bytes, tags included
}

// A blockCipher protects one direction of one socket. Each socket has a secret
// of its own and each block the next nonce, so no nonce is used twice with a
// key, even when a message is replayed.
type blockCipher struct {
	key   *frameKey
	nonce [nonceSize]byte
	// opening holds the first block of the frame that a decoder is reading.
	opening [wire.PreambleSize + wire.InlineSize]byte
}

// ciphers are for what one end sends and receives. They are nil in crc mode.
type ciphers struct{ sealer, opener *blockCipher }

func newCiphers(secret []byte, dialled bool) (ciphers, error) {
	if len(secret) < secretSize {
		return ciphers{}, fmt.Errorf("%w: secure mode needs a secret of %d bytes, and the method gave %d", ErrAuth, secretSize, len(secret))
	}
	block, err := aes.NewCipher(secret[:keySize])
	if err != nil {
		return ciphers{}, err
	}
	aead, err := cipher.NewGCM(block)
	if err != nil {
		return ciphers{}, err
	}
	key, nonces := &frameKey{aead: aead}, secret[keySize:]
	toClient, toServer := &blockCipher{key: key, nonce: [nonceSize]byte(nonces)}, &blockCipher{key: key, nonce: [nonceSize]byte(nonces[nonceSize:])}
	if dialled {
		return ciphers{toServer, toClient}, nil
	}
	return ciphers{toClient, toServer}, nil
}

// seal encrypts block in place. Its last wire.SealSize bytes are room for the tag.
func (c *blockCipher) seal(block []byte) {
	c.key.aead.Seal(block[:0], c.nonce[:], block[:len(block)-wire.SealSize], nil)
	c.advance(block)
}

// open decrypts block and appends it to dst, which may be block[:0].
func (c *blockCipher) open(dst, block []byte) ([]byte, error) {
	plain, err := c.key.aead.Open(dst, c.nonce[:], block, nil)
	if err != nil {
		return nil, wire.Malformed("%w", ErrTampered)
	}
	c.advance(block)
	return plain, nil
}

func (c *blockCipher) advance(block []byte) {
	c.key.used += uint64(len(block))
	counter := c.nonce[nonceSize-8:]
	binary.LittleEndian.PutUint64(counter, binary.LittleEndian.Uint64(counter)+1)
}
