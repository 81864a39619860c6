package prom_test

import (
	"log"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
	"github.com/asyncmsgr/asyncmsgr/msgr/prom"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func ExampleNewCollector() {
	m, err := msgr.New(tcp.Stack{}, msgr.Config{Name: msgr.OSD(3)})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()

	prometheus.MustRegister(prom.NewCollector(m))
	http.Handle("/metrics", promhttp.Handler())
}

func ExampleNewPeersCollector() {
	m, err := msgr.New(tcp.Stack{}, msgr.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	socket, err := admin.Listen("/run/store/client.asok", m)
	if err != nil {
		log.Panic(err)
	}
	defer socket.Close()

	set := peers.New(m, peers.Config{})
	socket.ShowPeers("osds", set)
	prometheus.MustRegister(prom.NewPeersCollector("osds", set))
}
