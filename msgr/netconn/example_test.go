package netconn_test

import (
	"fmt"
	"io"
	"log"
	"net/http"

	"github.com/asyncmsgr/asyncmsgr/msgr/netconn"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// An ordinary HTTP server and client. With rdma.Stack{} they run on RDMA.
func Example() {
	network, err := netconn.Open(tcp.Stack{}, netconn.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer network.Close()

	listener, err := network.Listen("127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	hello := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }
	go func() { _ = http.Serve(listener, http.HandlerFunc(hello)) }()

	client := http.Client{Transport: &http.Transport{DialContext: network.DialContext}}
	reply, err := client.Get("http://" + listener.Addr().String())
	if err != nil {
		log.Panic(err)
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	fmt.Println(string(body))
	// Output: hello
}
