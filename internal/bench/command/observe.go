package command

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/asyncmsgr/msgr/prom"
)

// observe starts the admin socket and the metrics, if they were asked for.
func (e *endpoint) observe(m *msgr.Messenger, stderr io.Writer) (stop func() error, err error) {
	var stops []func() error
	stop = func() (err error) {
		for _, stop := range stops {
			err = errors.Join(err, stop())
		}
		return err
	}
	if e.adminSocket != "" {
		server, err := admin.Listen(e.adminSocket, m)
		if err != nil {
			return nil, err
		}
		stops = append(stops, server.Close)
	}
	if e.metrics != "" {
		listener, err := net.Listen("tcp", e.metrics)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("--metrics: %w", err), stop())
		}
		registry := prometheus.NewRegistry()
		registry.MustRegister(prom.NewCollector(m), collectors.NewGoCollector(),
			collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		stops = append(stops, serveHTTP(listener, promhttp.HandlerFor(registry, promhttp.HandlerOpts{})))
		fmt.Fprintf(stderr, "metrics are at http://%s/metrics\n", listener.Addr())
	}
	return stop, nil
}

// serveHTTP serves until stop is called.
func serveHTTP(listener net.Listener, handler http.Handler) (stop func() error) {
	server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	ended := make(chan error, 1)
	go func() { ended <- server.Serve(listener) }()
	return func() error {
		server.Close()
		if err := <-ended; !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	}
}
