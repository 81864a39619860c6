package admin_test

import (
	"context"
	"log"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func Example() {
	m, err := msgr.New(tcp.Stack{}, msgr.Config{Name: msgr.OSD(3)})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()

	socket, err := admin.Listen("/run/store/osd.3.asok", m)
	if err != nil {
		log.Panic(err)
	}
	defer socket.Close()

	err = socket.Register(admin.Command{
		Prefix: "scrub start", Help: "check a pool's data", Args: []admin.Arg{{Name: "pool"}},
		Run: func(_ context.Context, args admin.Args) (any, error) {
			return map[string]string{"scrubbing": args["pool"]}, nil
		},
	})
	if err != nil {
		log.Panic(err)
	}
}
