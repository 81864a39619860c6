package cephx

import (
	"encoding/hex"
	"errors"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
)

func futureKey() Key {
	secret := string(randomBytes(48))
	return Key{kind: 7, secret: &secret}
}

// These are the sample encryptions of the RFC's appendix A, with key usage 2.
func TestRFC8009Vectors(t *testing.T) {
	key := must(hex.DecodeString("6d404d37faf79f9df0d33568d320669800eb4836472ea8a026d16b7182460c52"))
	for plain, sealed := range map[string]string{
		"":             "41f53fa5bfe7026d91faf9be959195a0" + "58707273a96a40f0a01960621ac612748b9bbfbe7eb4ce3c",
		"000102030405": "4ed7b37c2bcac8f74f23c1cf07e62bc7b75fb3f637b9" + "f559c7f664f69eab7b6092237526ea0d1f61cb20d69d10f2",
		"000102030405060708090a0b0c0d0e0f": "bc47ffec7998eb91e8115cf8d19dac4bbbe2e163e87dd37f49beca92027764f6" +
			"8cf51f14d798c2273f35df574d1f932e40c4ff255b36a266",
		"000102030405060708090a0b0c0d0e0f1011121314": "40013e2df58e8751957d2878bcd2d6fe101ccfd556cb1eae79db3c3ee86429f2b2a602ac86" +
			"fef6ecb647d6295fae077a1feb517508d2c16b4192e01f62",
	} {
		opened, good := suites[KeyAES256K].decrypt(key, 2, must(hex.DecodeString(sealed)))
		require.Equal(t, 1, good)
		require.Equal(t, plain, hex.EncodeToString(opened))
	}
}

func TestSealOpensOnlyWholeAndWithItsKey(t *testing.T) {
	for kind := range suites {
		key := generate(kind)
		for n := range 50 {
			plain := randomBytes(n)
			sealed := key.seal(usageAuthorizer, plain)
			opened, err := key.open(usageAuthorizer, sealed)
			require.NoError(t, err)
			require.Equal(t, plain, opened)
			_, err = generate(kind).open(usageAuthorizer, sealed)
			require.ErrorIs(t, err, errSeal)
			for cut := 1; cut <= len(sealed); cut++ {
				_, err = key.open(usageAuthorizer, sealed[cut:])
				require.ErrorIs(t, err, errSeal)
			}
		}
	}
}

func TestAES256KNoticesAnyChangeAndAnotherUsage(t *testing.T) {
	key := generate(KeyAES256K)
	sealed := key.seal(usageAuthorizer, randomBytes(60))
	_, err := key.open(usageChallenge, sealed)
	require.ErrorIs(t, err, errSeal)
	for i := range sealed {
		sealed[i] ^= 1
		_, err := key.open(usageAuthorizer, sealed)
		require.ErrorIs(t, err, errSeal)
		sealed[i] ^= 1
	}
}

// Ceph 20's ceph-authtool wrote the file.
func TestKeyringWithBothTypes(t *testing.T) {
	text, err := os.ReadFile("testdata/mixed.keyring")
	require.NoError(t, err)
	keys, err := ParseKeyring(text)
	require.NoError(t, err)
	require.Equal(t, KeyAES, keys["client.old"].Key.Type())
	require.Equal(t, KeyAES256K, keys["client.new"].Key.Type())
	require.Equal(t, string(text), string(encode(t, keys)))
	require.Equal(t, KeyAES256K, GenerateKey().Type())
}

func TestKeyOfAnUnknownTypeSpoilsNoOtherEntry(t *testing.T) {
	future, known := futureKey(), generate(KeyAES256K)
	text := encode(t, Keyring{"client.a": {Key: known}, "client.b": {Key: future}, "client.c": {Key: known, PendingKey: future}})
	keys, err := ParseKeyring(text)
	require.NoError(t, err)
	require.Equal(t, text, encode(t, keys), "a tool that rewrites the keyring keeps it")

	server := newAuth(t, "osd.3", keys)
	for _, name := range []string{"client.a", "client.c"} {
		o := authtest.Exchange(t.Context(), newAuth(t, name, keys), server, ourOwn)
		require.NoError(t, errors.Join(o.ClientErr, o.ServerErr))
	}
	atServer := authtest.Exchange(t.Context(), newAuth(t, "client.b", Keyring{"client.b": {Key: known}}), server, ourOwn).ServerErr
	require.ErrorIs(t, atServer, syscall.EACCES)
	atClient := authtest.Exchange(t.Context(), newAuth(t, "client.b", keys), server, ourOwn).ClientErr
	_, alone := ParseKeyring(encode(t, Keyring{"client.b": {Key: future}}))
	_, parsed := ParseKey(future.Reveal())
	_, made := NewKey(future.Type())
	for _, err := range []error{atServer, atClient, alone, parsed, made} {
		require.ErrorIs(t, err, ErrKeyType)
		require.ErrorContains(t, err, "it is type 7")
	}
}

func TestOneSetOfTicketsMixesTypes(t *testing.T) {
	client, _ := newPair(t)
	own, auth := must(client.lookup(client.name)).Key, generate(KeyAES256K)
	for _, session := range []Key{generate(KeyAES), generate(KeyAES256K), futureKey()} {
		answer := writer{}.u16(requestSessionKey).u32(0).tickets(own, serviceAuth, auth, time.Hour).
			blob(writer{}.sealed(auth, usageConnectionSecret, writer{}.blob(randomBytes(secretSize)))).
			blob(writer{}.tickets(auth, serviceOSD, session, time.Hour))
		client.tickets, client.seen = ticketStore{}, recentValues{}
		monitor := authtest.Recording{Payloads: [][]byte{writer{}.u8(1).u64(5), answer}}
		require.NoError(t, authtest.Exchange(t.Context(), client, monitor, cephMonitor).ClientErr)

		toOSD, err := client.Client(t.Context(), cephOSD)
		if session.kind.check() != nil {
			require.ErrorIs(t, err, ErrKeyType)
			continue
		}
		require.NoError(t, err)
		request, err := toOSD.Step(t.Context(), nil)
		require.NoError(t, err)
		authorizer := reader{rest: request[1+8+4+len(noTicket):]}
		_, err = session.open(usageAuthorizer, authorizer.blob())
		require.NoError(t, err)
	}
}
