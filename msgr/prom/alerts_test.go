package prom_test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
	"github.com/asyncmsgr/asyncmsgr/msgr/prom"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

func serve(t *testing.T, stack msgr.Stack, d msgr.Dispatcher) (m *msgr.Messenger, addr string) {
	m, err := msgr.New(stack, msgr.Config{Dispatcher: d, Logger: zerolog.Nop()})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	bound, err := m.Listen("127.0.0.1:0")
	require.NoError(t, err)
	return m, bound.String()
}

// samples are by a metric's name, and then by its labels.
type samples map[string]map[string]float64

func scrape(t *testing.T, registry *prometheus.Registry) samples {
	families, err := registry.Gather()
	require.NoError(t, err)
	all := samples{}
	for _, family := range families {
		all[family.GetName()] = map[string]float64{}
		for _, metric := range family.GetMetric() {
			var labels []string
			for _, label := range metric.GetLabel() {
				labels = append(labels, fmt.Sprintf("%s=%q", label.GetName(), label.GetValue()))
			}
			all[family.GetName()][strings.Join(labels, " ")] = metric.GetGauge().GetValue() + metric.GetCounter().GetValue()
		}
	}
	return all
}

// An alert compares a metric, or its increase, with a number.
type alert struct {
	name, metric    string
	increase, above bool
	threshold       float64
}

// manualsAlerts fails if the manual has one of another form.
func manualsAlerts(t *testing.T) (alerts []alert) {
	page, err := os.ReadFile("../../docs/operations.md")
	require.NoError(t, err)
	form := regexp.MustCompile(`- \{alert: (\w+), +expr: "(increase\()?(\w+)(?:\[\d+m\]\))? ([<>]) (\d+)"`)
	for _, match := range form.FindAllStringSubmatch(string(page), -1) {
		threshold, err := strconv.ParseFloat(match[5], 64)
		require.NoError(t, err)
		alerts = append(alerts, alert{name: match[1], metric: match[3], increase: match[2] != "", above: match[4] == ">", threshold: threshold})
	}
	require.NotEmpty(t, alerts)
	require.Len(t, alerts, strings.Count(string(page), "alert:"))
	return alerts
}

// firing returns the names of those that hold at the second of two scrapes.
func firing(t *testing.T, before, now samples) (names []string) {
	for _, a := range manualsAlerts(t) {
		for labels, value := range now[a.metric] {
			if a.increase {
				value -= before[a.metric][labels]
			}
			if a.above && value > a.threshold || !a.above && value < a.threshold {
				names = append(names, a.name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func TestEachAlertsMetricExistsAndNoneFiresInGoodHealth(t *testing.T) {
	stack := multipath.Stack{Stacks: map[string]msgr.Stack{"shm": rdma.Stack{Provider: rdma.SHM}}, Default: "shm"}
	_, addr := serve(t, stack, msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error { return m.Reply(ctx, &msgr.Message{}) }))
	client, _ := serve(t, stack, nil)
	set := peers.New(client, peers.Config{})
	set.Update(map[string]peers.Peer{"a": {Addr: addr}})
	_, err := set.Call(t.Context(), "a", &msgr.Message{})
	require.NoError(t, err)

	registry := prometheus.NewRegistry()
	registry.MustRegister(prom.NewCollector(client), prom.NewPeersCollector("osds", set))
	all := scrape(t, registry)
	for _, a := range manualsAlerts(t) {
		assert.Contains(t, all, a.metric)
	}
	assert.Empty(t, firing(t, nil, all))
}

func TestAHungDiskFiresTheManualsAlerts(t *testing.T) {
	for deadline, want := range map[time.Duration][]string{0: {"CallStuck", "CallsPileUp"}, time.Second: {"CallStuck", "CallsRefused"}} {
		t.Run(fmt.Sprint("with a deadline of ", deadline), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				stack, disk := msgrtest.NewMemory(), make(chan struct{})
				server, addr := serve(t, stack, msgr.Concurrent(16, msgr.DispatcherFunc(func(context.Context, *msgr.Message) error {
					<-disk
					return nil
				})))
				client, _ := serve(t, stack, nil)
				c, err := client.Connect(addr)
				require.NoError(t, err)
				registry := prometheus.NewRegistry()
				registry.MustRegister(prom.NewCollector(server))
				healthy := scrape(t, registry)

				for range 1000 {
					ctx := t.Context()
					if deadline > 0 {
						var cancel context.CancelFunc
						ctx, cancel = context.WithTimeout(ctx, deadline)
						defer cancel()
					}
					go c.Call(ctx, &msgr.Message{}) //nolint:errcheck // It gets no reply.
					time.Sleep(35 * time.Millisecond)
				}
				sick := scrape(t, registry)
				assert.Equal(t, want, firing(t, healthy, sick))

				close(disk)
				synctest.Wait()
				assert.Empty(t, firing(t, sick, scrape(t, registry)))
			})
		})
	}
}
