package prom_test

import (
	"log"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/asyncmsgr/asyncmsgr/msgr"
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
