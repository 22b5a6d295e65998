/* Everything is looked up through the library that drives the device. A process can hold two copies of
 * verbs, such as the system's and a Python wheel's, and an object of one must never reach the other.
 * It also finds the driver whatever udev has named the device, and loads nothing that the job has not.
 */
#include "provider.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *mover, *symbol;
} VENDOR_CALLS[] = {
    {"mlx5", "mlx5dv_modify_qp_udp_sport"},
    {"bnxt_re", "bnxt_re_dv_modify_qp_udp_sport"},
};

static _Atomic(struct provider *) providers;

static bool is_ours(const void *symbol)
{
    Dl_info theirs, ours;

    return dladdr(symbol, &theirs) && dladdr(&providers, &ours) && theirs.dli_fbase == ours.dli_fbase;
}

static void *find(void *driver, const char *name, const char *version)
{
    void *symbol = driver ? dlvsym(driver, name, version) : NULL;

    if (symbol && !is_ours(symbol))
        return symbol;
    /* A tracer has put a function of its own in the device's table. */
    void *verbs = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    symbol = dlvsym(verbs ? verbs : RTLD_NEXT, name, version);
    return symbol && !is_ours(symbol) ? symbol : NULL;
}

static void find_mover(struct provider *provider, void *driver, const char *path)
{
    const char *slash = strrchr(path, '/');

    if (strncmp(slash ? slash + 1 : path, "librxe", 6) == 0) {
        provider->mover = "drain";
        provider->drains = true;
    }
    for (size_t i = 0; i < sizeof VENDOR_CALLS / sizeof *VENDOR_CALLS && !provider->mover; i++)
        if ((provider->set_port = dlsym(driver, VENDOR_CALLS[i].symbol)))
            provider->mover = VENDOR_CALLS[i].mover;
}

static bool fill(struct provider *provider)
{
    Dl_info place;
    /* Never closed, so that what is found stays loaded. */
    void *driver = dladdr(provider->key, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    bool is_whole = true;

#define NEED(name) is_whole &= (provider->name = find(driver, "ibv_" #name, "IBVERBS_1.1")) != NULL
    NEED(query_device);
    NEED(alloc_pd);
    NEED(close_device);
    NEED(modify_qp);
    NEED(query_qp);
    NEED(destroy_qp);
    NEED(get_async_event);
    NEED(ack_async_event);
#undef NEED
    provider->query_gid = find(driver, "_ibv_query_gid_ex", "IBVERBS_1.11");
    if (driver)
        find_mover(provider, driver, place.dli_fname);
    dlerror(); /* a lookup that failed here is not the job's error */
    return is_whole;
}

const struct provider *provider_of(const struct context *context)
{
    struct provider *provider;

    for (provider = providers; provider; provider = provider->next)
        if (provider->key == context->ops.post_send)
            return provider;
    /* No lock is held, because the loader takes its own. Two threads may each add one, which is harmless. */
    if (!(provider = calloc(1, sizeof *provider)))
        return NULL;
    provider->key = context->ops.post_send;
    if (!fill(provider)) {
        free(provider);
        return NULL;
    }
    provider->next = providers;
    while (!atomic_compare_exchange_weak(&providers, &provider->next, provider))
        ;
    return provider;
}
