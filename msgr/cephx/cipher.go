package cephx

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"slices"

	krb5 "github.com/jcmturner/gokrb5/v8/crypto"
)

// A usage says what a sealed blob is for. KeyAES256K derives its keys from it, so
// that a blob cannot be passed off as another kind. KeyAES ignores it.
type usage uint32

const (
	usageConnectionSecret usage = 0x03
	usageSessionKey       usage = 0x04
	usageRenewedTicket    usage = 0x05
	usageAuthorizer       usage = 0x10
	usageChallenge        usage = 0x11
	usageAuthorizerReply  usage = 0x12
)

// A suite is the cryptography of one type of key.
type suite struct {
	name    string
	keySize int
	encrypt func(key []byte, purpose usage, plain []byte) []byte
	// decrypt reports success as 1 and failure as 0, as crypto/subtle does.
	decrypt func(key []byte, purpose usage, sealed []byte) (plain []byte, good int)
	// digest turns the challenges into bytes that only a holder of the key can make.
	digest func(key, challenges []byte) []byte
}

var suites = map[KeyType]suite{
	KeyAES:     {"aes", 16, encryptCBC, decryptCBC, digestCBC},
	KeyAES256K: {"aes256k", 32, encryptRFC8009, decryptRFC8009, digestHMAC},
}

// cbcIV is fixed by Ceph.
const cbcIV = "cephsageyudagreg"

func encryptCBC(key []byte, _ usage, plain []byte) []byte {
	padding := aes.BlockSize - len(plain)%aes.BlockSize
	text := slices.Concat(plain, bytes.Repeat([]byte{byte(padding)}, padding))
	cipher.NewCBCEncrypter(must(aes.NewCipher(key)), []byte(cbcIV)).CryptBlocks(text, text)
	return text
}

// decryptCBC checks the padding in constant time.
func decryptCBC(key []byte, _ usage, sealed []byte) (plain []byte, good int) {
	if len(sealed) == 0 || len(sealed)%aes.BlockSize != 0 {
		return nil, 0
	}
	text := make([]byte, len(sealed))
	cipher.NewCBCDecrypter(must(aes.NewCipher(key)), []byte(cbcIV)).CryptBlocks(text, sealed)

	padding := int(text[len(text)-1])
	good = subtle.ConstantTimeLessOrEq(1, padding) & subtle.ConstantTimeLessOrEq(padding, aes.BlockSize)
	for i := 1; i <= aes.BlockSize; i++ {
		good &= subtle.ConstantTimeLessOrEq(padding+1, i) | subtle.ConstantTimeByteEq(text[len(text)-i], byte(padding))
	}
	return text[:len(text)-subtle.ConstantTimeSelect(good, padding, 0)], good
}

// digestCBC is the challenges as a sealed blob, with its length in front.
func digestCBC(key, challenges []byte) []byte {
	return writer{}.blob(encryptCBC(key, 0, append([]byte(sealMarker), challenges...)))
}

var rfc8009 krb5.Aes256CtsHmacSha384192

// rfc8009Overhead is a random first block, and a 192-bit tag.
const rfc8009Overhead = aes.BlockSize + 192/8

func encryptRFC8009(key []byte, purpose usage, plain []byte) []byte {
	_, sealed, err := rfc8009.EncryptMessage(key, plain, uint32(purpose))
	return must(sealed, err)
}

func decryptRFC8009(key []byte, purpose usage, sealed []byte) (plain []byte, good int) {
	if len(sealed) < rfc8009Overhead {
		return nil, 0 // The library would panic.
	}
	plain, err := rfc8009.DecryptMessage(key, sealed, uint32(purpose))
	if err != nil {
		return nil, 0
	}
	return plain, 1
}

func digestHMAC(key, challenges []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(challenges)
	return mac.Sum(nil)
}

// must is for calls that only a wrong size can fail. Sizes here are constant, or
// were checked when the key was read.
func must[T any](value T, err error) T {
	if err != nil {
		panic("cephx: " + err.Error())
	}
	return value
}
