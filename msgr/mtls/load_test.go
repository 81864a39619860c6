package mtls_test

import (
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
)

func asPEM(kind string, blocks ...[]byte) (text string) {
	for _, der := range blocks {
		text += string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return text
}

func save(tb testing.TB, text string) string {
	path := filepath.Join(tb.TempDir(), "file.pem")
	require.NoError(tb, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// pemFiles returns the text of a chain, its key, and two authorities.
func pemFiles(tb testing.TB) (chain, key, authorities string) {
	ca := authtest.NewAuthority(tb)
	cert := ca.Delegate("sub").Issue("osd.3")
	der, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	require.NoError(tb, err)
	return asPEM("CERTIFICATE", cert.Certificate...), asPEM("PRIVATE KEY", der),
		asPEM("CERTIFICATE", ca.Root.Leaf.Raw, authtest.NewAuthority(tb).Root.Leaf.Raw)
}

func TestPEMAsPeopleSaveIt(t *testing.T) {
	chain, key, authorities := pemFiles(t)
	want, err := mtls.LoadConfig(save(t, chain), save(t, key), save(t, authorities))
	require.NoError(t, err)
	require.Len(t, want.Certificates[0].Certificate, 2)
	require.NoError(t, exchange(t, want, want).ClientErr)

	replace := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	for name, change := range map[string]func(string) string{
		"byte-order marks":       replace("-----BEGIN", "\ufeff-----BEGIN"),
		"CRLF":                   replace("\n", "\r\n"),
		"CR":                     replace("\n", "\r"),
		"indented":               replace("\n", "\n \u00a0"),
		"on one line":            replace("\n", " "),
		"joined with no newline": replace("-----\n-----", "----------"),
		"with notes":             replace("-----BEGIN", "Bag Attributes\nsubject=CN = a\n-----BEGIN"),
		"UTF-16": func(text string) string {
			text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			require.NoError(t, err)
			return text
		},
	} {
		got, err := mtls.LoadConfig(save(t, change(chain)), save(t, change(key)), save(t, change(authorities)))
		require.NoError(t, err, name)
		require.Equal(t, want.Certificates, got.Certificates, name)
		require.True(t, want.RootCAs.Equal(got.RootCAs), name)
	}
}

func TestBadPEMNamesTheFileAndTheCause(t *testing.T) {
	chain, key, authorities := pemFiles(t)
	for cause, text := range map[string]string{
		"it is not PEM":          "0\x82",
		"block 2 is cut short":   authorities[:len(authorities)-40],
		"block 1 is cut short":   strings.Replace(authorities, "MII", "M?I", 1),
		"block 3: x509":          authorities + asPEM("CERTIFICATE", []byte("junk")),
		"lost its -----BEGIN":    authorities[3:],
		"key with a passphrase":  asPEM("ENCRYPTED PRIVATE KEY", []byte("x")),
		"pem has no certificate": key,
	} {
		path := save(t, text)
		_, err := mtls.LoadConfig(save(t, chain), save(t, key), path)
		require.ErrorContains(t, err, cause)
		require.ErrorContains(t, err, path)
	}
	_, err := mtls.LoadConfig("/dev/zero", save(t, key), save(t, authorities))
	require.ErrorContains(t, err, "larger than 16 MiB")
}

func FuzzLoadConfig(f *testing.F) {
	chain, key, authorities := pemFiles(f)
	certFile, keyFile := save(f, chain), save(f, key)
	f.Add(authorities)
	f.Add(key + "\xff\xfe" + chain)
	f.Fuzz(func(t *testing.T, text string) {
		if config, err := mtls.LoadConfig(certFile, keyFile, save(t, text)); err == nil {
			require.False(t, config.RootCAs.Equal(x509.NewCertPool()))
		}
	})
}
