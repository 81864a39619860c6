package cephx

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf16"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
)

// cephKeyring was written by ceph-authtool.
func cephKeyring(tb testing.TB) string {
	text, err := os.ReadFile("testdata/ceph.keyring")
	require.NoError(tb, err)
	return string(text)
}

func encode(tb testing.TB, k Keyring) []byte {
	text, err := k.Encode()
	require.NoError(tb, err)
	return text
}

func TestKeyringIsWrittenAsCephReadsIt(t *testing.T) {
	k, err := ReadKeyring("testdata/ceph.keyring")
	require.NoError(t, err)
	require.Equal(t, `allow command "auth get"; allow r #x`, k["client.admin"].Caps["mon"])
	mon, admin, _ := strings.Cut(strings.NewReplacer(";", `\;`, "#", `\#`).Replace(cephKeyring(t)), "[client.admin]")
	require.Equal(t, "[client.admin]"+admin+mon, string(encode(t, k)))
}

func TestKeyringAsPeopleSaveIt(t *testing.T) {
	text := cephKeyring(t)
	want, err := ParseKeyring([]byte(text))
	require.NoError(t, err)
	key := want["client.admin"].Key.Reveal()
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(text) }
	asUTF16 := func(order binary.ByteOrder) string {
		b, err := binary.Append(nil, order, utf16.Encode([]rune("\ufeff"+replace("\n", "\r\n"))))
		require.NoError(t, err)
		return string(b)
	}
	for name, variant := range map[string]string{
		"CRLF":             replace("\n", "\r\n"),
		"CR":               replace("\n", "\r"),
		"byte-order marks": replace("[", "\ufeff["),
		"UTF-16LE":         asUTF16(binary.LittleEndian),
		"UTF-16BE":         asUTF16(binary.BigEndian),
		"no last newline":  strings.TrimSpace(text),
		"DOS end of file":  text + "\x1a",
		"no spaces":        replace("\t", "", " = ", "="),
		"tabs":             replace(" = ", "\t=\t", "caps ", "caps\t", "\n", " \t\n\n"),
		"no-break spaces":  replace("\t", "\u00a0", " ", "\u00a0"),
		"comments":         "# keys \\\n; more\n" + replace("\n", " # note = 1\n", "]", "] ; who"),
		"double quotes":    replace(key, `"`+key+`"`),
		"single quotes":    replace(key, `'`+key+`'`),
		"curly quotes":     replace(key, `“`+key+`”`),
		"bare caps":        replace(`"allow *"`, "allow *"),
		"continued line":   replace("allow *", "allow \\\n*"),
		"underscores":      replace("caps ", "caps_"),
		"capitals":         replace("key", "Key", "caps", "CAPS"),
		"lost padding":     replace("==", ""),
		"old and global":   "[global]\nfsid = x\n" + text + "auid = 0\n",
		"joined to itself": text + text,
	} {
		got, err := ParseKeyring([]byte(variant))
		require.NoError(t, err, name)
		require.Equal(t, want, got, name)
	}
}

func TestBadKeyringNamesTheCauseAndQuotesNoKey(t *testing.T) {
	key, other := generate(KeyAES).Reveal(), GenerateKey().Reveal()
	for text, cause := range map[string]string{
		"":                                       "no entry",
		key:                                      "line 1: expected a name",
		"[client.a]\n" + key:                     "line 2: [client.a]: the setting is not",
		"[client.a]\nkey " + key:                 "line 2: [client.a]: the setting is not",
		"[client.a] key = " + key:                "line 1: expected a [name] on a line of its own",
		"[" + key + "]":                          "line 1: a name is TYPE.ID",
		"[client.\x1b]":                          "printable",
		"[client.a]\ncaps mon = x":               "[client.a] has no key",
		"[client.a]\n\nkey = " + key[:32]:        "line 3: [client.a]: not a cephx key",
		"[client.a]\nkey = AAAAAAAAAAAAAAAA":     "not a cephx key",
		"[client.a]\nkey = " + key + other:       "not base64",
		"[client.a]\nkey = \"" + key:             "quote is not closed",
		"[client.a]\nkey = '" + key + "' x":      "after the closing quote",
		"[osd.1]\nkey=" + key + "\nkey=" + other: "line 3: [osd.1]: it already has a different key",
	} {
		_, err := ParseKeyring([]byte(text))
		require.ErrorContains(t, err, cause)
		require.NotContains(t, strings.ToLower(err.Error()), strings.ToLower(key[16:28]))
	}
}

func TestEncodeRefusesWhatWouldReadBackDifferently(t *testing.T) {
	key := GenerateKey()
	for _, k := range []Keyring{
		{"client.a]\n[client.admin": {Key: key}},
		{"client.a": {}},
		{"client.a": {Key: key, Caps: map[string]string{"mon": "x\nkey = y"}}},
		{"client.a": {Key: key, Caps: map[string]string{"mon = x #": "y"}}},
	} {
		_, err := k.Encode()
		require.Error(t, err)
	}
}

func TestKeyNeverPrints(t *testing.T) {
	secret := "a very secret 16"
	key := Key{kind: KeyAES, secret: &secret}
	keyring := Keyring{"client.a": {Key: key}}
	auth, err := New("client.a", keyring)
	require.NoError(t, err)
	asJSON, err := json.Marshal(keyring)
	require.NoError(t, err)

	printed := string(asJSON)
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d"} {
		printed += fmt.Sprintf(strings.Repeat(verb, 4), key, keyring, auth, struct{ k Key }{key})
	}
	require.Contains(t, printed, "[redacted]")
	for _, spelling := range []string{secret, key.Reveal(), fmt.Sprintf("%x", secret), "97 32 118"} {
		require.NotContains(t, printed, spelling)
	}
}

func TestKeyringFileFollowsItsFileAndSurvivesABadOne(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keyring")
	_, err := FollowKeyring(path, zerolog.Nop())
	require.ErrorIs(t, err, os.ErrNotExist)
	write := func(text []byte) { require.NoError(t, os.WriteFile(path, text, 0o600)) }
	first, second := GenerateKey(), GenerateKey()
	write(encode(t, Keyring{"client.a": {Key: first}}))

	var log bytes.Buffer
	f, err := FollowKeyring(path, zerolog.New(&log))
	require.NoError(t, err)
	current := func() Key { entry, _ := f.Lookup("client.a"); return entry.Key }
	require.True(t, current().Equal(first))

	write([]byte("[client.a]\nkey = AQ"))
	for range 2 {
		require.True(t, current().Equal(first))
	}
	require.Equal(t, 1, strings.Count(log.String(), "line 2"))

	write(encode(t, Keyring{"client.a": {Key: second}}))
	require.True(t, current().Equal(second))
	write(encode(t, Keyring{"client.b": {Key: second}}))
	require.True(t, current().IsZero(), "it was revoked")
}

func TestABadFileKeepsItsKeysInForceOnlyForAMinute(t *testing.T) {
	for cause, spoil := range map[string]func(path string) error{
		"no such file": os.Remove,
		"no entry":     func(path string) error { return os.WriteFile(path, nil, 0o600) },
	} {
		synctest.Test(t, func(t *testing.T) {
			path, keys := filepath.Join(t.TempDir(), "keyring"), Keyring{"client.a": {Key: GenerateKey()}}
			require.NoError(t, os.WriteFile(path, encode(t, keys), 0o600))
			file, err := FollowKeyring(path, zerolog.Nop())
			require.NoError(t, err)
			try := func() error {
				return authtest.Exchange(t.Context(), newAuth(t, "client.a", keys), newAuth(t, "osd.3", file), ourOwn).ServerErr
			}

			require.NoError(t, spoil(path))
			time.Sleep(time.Minute - time.Second)
			require.NoError(t, try())
			time.Sleep(time.Second)
			require.ErrorContains(t, try(), cause)
			told, _ := errors.AsType[syscall.Errno](try())
			require.Equal(t, syscall.EIO, told, "the fault is the server's, so a lossless client tries again")

			require.NoError(t, os.WriteFile(path, encode(t, keys), 0o600))
			require.NoError(t, try())
		})
	}
}

// Each was written by the msgrctl keygen of the release that it is named for.
func TestKeyringsOfEarlierReleasesOpenWhole(t *testing.T) {
	for release, kind := range map[string]KeyType{"8b8c12b": KeyAES, "1161382": KeyAES256K} {
		text, err := os.ReadFile("testdata/" + release + ".keyring")
		require.NoError(t, err)
		keys, err := ParseKeyring(text)
		require.NoError(t, err)
		require.Equal(t, string(text), string(encode(t, keys)))
		require.Equal(t, kind, keys["client.admin"].Key.Type())
		require.Equal(t, map[string]string{"mon": `allow r; allow command "#"`, "osd": "allow *"}, keys["client.admin"].Caps)

		o := authtest.Exchange(t.Context(), newAuth(t, "osd.1", keys), newAuth(t, "osd.0", keys), ourOwn)
		require.Equal(t, []string{"osd.0", "osd.1"}, []string{o.Client.Identity, o.Server.Identity})
	}
}

func TestEndlessKeyringIsRefused(t *testing.T) {
	_, err := ReadKeyring("/dev/zero")
	require.ErrorContains(t, err, "larger than 16 MiB")
}

func FuzzParseKeyring(f *testing.F) {
	f.Add([]byte(cephKeyring(f)))
	f.Add([]byte(cephKeyring(f) + "[osd.1]\nkey = " + futureKey().Reveal()))
	f.Add([]byte("\xff\xfe[\x00"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if k, err := ParseKeyring(text); err == nil {
			again, err := ParseKeyring(encode(t, k))
			require.NoError(t, err)
			require.Equal(t, k, again)
		}
	})
}
