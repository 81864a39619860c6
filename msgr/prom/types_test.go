package prom_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/prom"
)

func TestHistogramsByType(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mux msgr.Mux
		mux.HandleFunc(7, func(context.Context, *msgr.Message) error {
			time.Sleep(time.Second)
			return msgr.CodeNotFound
		})
		m, err := msgr.New(msgrtest.NewMemory(), msgr.Config{Name: msgr.OSD(1), Dispatcher: &mux, MeasureTypes: true, TypeNames: map[msgr.MessageType]string{9: "say \"hi\"\n"}})
		require.NoError(t, err)
		defer m.Close()
		self, err := m.Self()
		require.NoError(t, err)
		for _, messageType := range []msgr.MessageType{7, 7, 8, 9} {
			_, err := self.Call(t.Context(), &msgr.Message{Type: messageType})
			require.Error(t, err)
		}

		registry, page := prometheus.NewRegistry(), httptest.NewRecorder()
		registry.MustRegister(prom.NewCollector(m))
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
		for _, line := range []string{
			`# TYPE asyncmsgr_served_handler_seconds histogram`,
			`asyncmsgr_served_handler_seconds_bucket{messenger="osd.1",type="7",le="0.524288"} 0`,
			`asyncmsgr_served_handler_seconds_bucket{messenger="osd.1",type="7",le="1.048576"} 2`,
			`asyncmsgr_served_handler_seconds_bucket{messenger="osd.1",type="7",le="33.554432"} 2`,
			`asyncmsgr_served_handler_seconds_sum{messenger="osd.1",type="7"} 2`,
			`asyncmsgr_served_queued_seconds_bucket{messenger="osd.1",type="7",le="1e-06"} 2`,
			`asyncmsgr_served_errors_total{code="not-found",messenger="osd.1",type="7"} 2`,
			`asyncmsgr_served_errors_total{code="unimplemented",messenger="osd.1",type="other"} 1`,
			`asyncmsgr_called_latency_seconds_count{messenger="osd.1",type="7"} 2`,
			`asyncmsgr_called_errors_total{code="unimplemented",messenger="osd.1",type="8"} 1`,
			`asyncmsgr_called_latency_seconds_count{messenger="osd.1",type="say \"hi\"\n"} 1`,
		} {
			assert.Contains(t, page.Body.String(), "\n"+line+"\n")
		}
		problems, err := testutil.GatherAndLint(registry)
		require.NoError(t, err)
		assert.Empty(t, problems)
	})
}
