package mtls_test

import (
	"crypto/tls"
	"crypto/x509"
	"log"
	"os"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// One configuration serves a messenger as both client and server.
func Example() {
	cert, err := tls.LoadX509KeyPair("osd.3.pem", "osd.3.key")
	check(err)
	authority, err := os.ReadFile("ca.pem")
	check(err)
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(authority) {
		log.Panic("ca.pem has no certificate")
	}

	auth, err := mtls.New(&tls.Config{Certificates: []tls.Certificate{cert}, RootCAs: roots})
	check(err)
	m, err := msgr.New(tcp.Stack{}, msgr.Config{Auth: []msgr.Auth{auth}})
	check(err)
	defer m.Close()
}
