package mtls_test

import (
	"log"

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
	config, err := mtls.LoadConfig("osd.3.pem", "osd.3.key", "ca.pem")
	check(err)
	auth, err := mtls.New(config)
	check(err)
	m, err := msgr.New(tcp.Stack{}, msgr.Config{Auth: []msgr.Auth{auth}})
	check(err)
	defer m.Close()
}
