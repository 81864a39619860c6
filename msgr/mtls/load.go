package mtls

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxPEMSize = 16 << 20

// LoadConfig returns a configuration for [New] from three PEM files of at most 16 MiB: our
// certificate followed by its intermediates, its key, and the authorities to trust. It reads
// them as an editor on any system saves them, and a damaged block is an error.
func LoadConfig(certFile, keyFile, authoritiesFile string) (*tls.Config, error) {
	chain, certErr := readPEM(certFile)
	key, keyErr := readPEM(keyFile)
	authorities, authoritiesErr := readPEM(authoritiesFile)
	if err := errors.Join(certErr, keyErr, authoritiesErr); err != nil {
		return nil, err
	}
	cert, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("mtls: %s and %s: %w", certFile, keyFile, err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("mtls: %s has no certificate", authoritiesFile)
	}
	return &tls.Config{Certificates: []tls.Certificate{cert}, RootCAs: roots}, nil
}

func readPEM(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("mtls: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxPEMSize+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("mtls: %w", err)
	case len(text) > maxPEMSize:
		return nil, fmt.Errorf("mtls: %s is larger than %d MiB", path, maxPEMSize>>20)
	}
	if text, err = tidyPEM(string(text)); err != nil {
		return nil, fmt.Errorf("mtls: %s: %w", path, err)
	}
	return text, nil
}

// tidyPEM writes each block again as encoding/pem wants it. That package passes over, in silence,
// a block that is damaged or has anything else on its first line, as when files are joined.
func tidyPEM(text string) ([]byte, error) {
	const begin, dashes = "-----BEGIN ", "-----"
	blocks := strings.Split(text, begin)[1:]
	if len(blocks) == 0 {
		return nil, errors.New("it is not PEM, which has a line that starts with -----BEGIN")
	}
	if strings.Count(text, "-----END ") > len(blocks) {
		return nil, errors.New("a block has lost its -----BEGIN line")
	}
	var tidy bytes.Buffer
	for i, text := range blocks {
		kind, text, _ := strings.Cut(text, dashes)
		end := "-----END " + kind + dashes
		body, _, ended := strings.Cut(text, end)
		if strings.HasPrefix(kind, "ENCRYPTED") || strings.Contains(body, ",ENCRYPTED") {
			return nil, fmt.Errorf("block %d is a key with a passphrase: decrypt it with openssl pkey", i+1)
		}
		block, _ := pem.Decode(fmt.Appendf(nil, "%s%s%s\n%s\n%s\n", begin, kind, dashes, strings.Join(strings.Fields(body), ""), end))
		if block == nil || !ended {
			return nil, fmt.Errorf("block %d is cut short, or is not base64", i+1)
		}
		if kind == "CERTIFICATE" {
			if _, err := x509.ParseCertificate(block.Bytes); err != nil {
				return nil, fmt.Errorf("block %d: %w", i+1, err)
			}
		}
		tidy.Write(pem.EncodeToMemory(block))
	}
	return tidy.Bytes(), nil
}
