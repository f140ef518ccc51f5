/* A native backend that takes float32 and 8-bit additions, each as a precompiled layer. Build it with `make`. */

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <nnkit_backend.h>

typedef enum { FLOAT32, INT8, UINT8, OTHER } element_type;

typedef struct {
    const nnkit_layer *layer;
    element_type type;
    float low, high; /* the fused activation's bounds */
} addition;

static element_type type_of(const nnkit_tensor *tensor) {
    if (strcmp(tensor->dtype, "float32") == 0) return FLOAT32;
    if (tensor->scale_count != 1) return OTHER;
    if (strcmp(tensor->dtype, "int8") == 0) return INT8;
    return strcmp(tensor->dtype, "uint8") == 0 ? UINT8 : OTHER;
}

static const char *text_attribute(const nnkit_layer *layer, const char *name) {
    for (size_t i = 0; i < layer->attribute_count; i++) {
        if (strcmp(layer->attributes[i].name, name) == 0 && layer->attributes[i].text) return layer->attributes[i].text;
    }
    return "";
}

static float clamp(float value, float low, float high) { return value < low ? low : value > high ? high : value; }

static float read_real(const nnkit_tensor *tensor, element_type type, const void *data, size_t i) {
    if (type == FLOAT32) return ((const float *)data)[i];
    int stored = type == INT8 ? ((const int8_t *)data)[i] : ((const uint8_t *)data)[i];
    return tensor->scales[0] * (float)(stored - tensor->zero_points[0]);
}

static void write_real(const nnkit_tensor *tensor, element_type type, void *data, size_t i, float real) {
    if (type == FLOAT32) {
        ((float *)data)[i] = real;
        return;
    }
    float stored = roundf(real / tensor->scales[0]) + (float)tensor->zero_points[0];
    if (type == INT8) ((int8_t *)data)[i] = (int8_t)clamp(stored, INT8_MIN, INT8_MAX);
    else ((uint8_t *)data)[i] = (uint8_t)clamp(stored, 0, UINT8_MAX);
}

static const char *refusal(const nnkit_layer *layer) {
    if (strcmp(layer->op, "Addition") != 0) return "only additions";
    const nnkit_tensor *output = &layer->outputs[0];
    for (size_t i = 0; i < layer->input_count; i++) {
        const nnkit_tensor *input = &layer->inputs[i];
        if (type_of(input) == OTHER || type_of(input) != type_of(output)) return "only float32, int8 and uint8";
        if (input->size != output->size) return "no broadcasting";
    }
    return NULL;
}

static const char *compile(const nnkit_layer *layer, void **workload) {
    addition *add = (addition *)malloc(sizeof *add);
    if (!add) return "out of memory";
    const char *activation = text_attribute(layer, "activation");
    int is_unit = strcmp(activation, "relu_n1_to_1") == 0;
    add->layer = layer;
    add->type = type_of(&layer->outputs[0]);
    add->low = is_unit ? -1 : *activation ? 0 : -INFINITY;
    add->high = is_unit ? 1 : strcmp(activation, "relu6") == 0 ? 6 : INFINITY;
    *workload = add;
    return NULL;
}

static const char *run(void *workload, const void *const *inputs, void *const *outputs) {
    const addition *add = (const addition *)workload;
    const nnkit_tensor *a = &add->layer->inputs[0], *b = &add->layer->inputs[1], *sum = &add->layer->outputs[0];
    for (size_t i = 0; i < sum->size; i++) {
        float real = read_real(a, add->type, inputs[0], i) + read_real(b, add->type, inputs[1], i);
        write_real(sum, add->type, outputs[0], i, clamp(real, add->low, add->high));
    }
    return NULL;
}

const char *GetBackendId(void) { return "NativeAdder"; }

void GetVersion(uint32_t *major, uint32_t *minor) {
    *major = NNKIT_VERSION_MAJOR;
    *minor = NNKIT_VERSION_MINOR;
}

const nnkit_backend *BackendFactory(void) {
    static const nnkit_backend backend = {"Additions in C", refusal, compile, run, free};
    return &backend;
}
