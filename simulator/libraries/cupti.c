/* CUPTI, whose real library crashes without a real driver. It accepts every request and never
 * delivers a record, so torch.profiler shows the host's events and no kernels. */
#include "libraries/runtime.h"

SIM_DOES_NOTHING(cuptiSubscribe)
SIM_DOES_NOTHING(cuptiUnsubscribe)
SIM_DOES_NOTHING(cuptiFinalize)
SIM_DOES_NOTHING(cuptiEnableCallback)
SIM_DOES_NOTHING(cuptiEnableDomain)
SIM_DOES_NOTHING(cuptiActivityEnable)
SIM_DOES_NOTHING(cuptiActivityDisable)
SIM_DOES_NOTHING(cuptiActivityEnableCudaEventDeviceTimestamps)
SIM_DOES_NOTHING(cuptiActivityEnableDriverApi)
SIM_DOES_NOTHING(cuptiActivityEnableRuntimeApi)
SIM_DOES_NOTHING(cuptiActivityFlushAll)
SIM_DOES_NOTHING(cuptiActivityPushExternalCorrelationId)
SIM_DOES_NOTHING(cuptiActivityPopExternalCorrelationId)
SIM_DOES_NOTHING(cuptiActivityRegisterCallbacks)
SIM_DOES_NOTHING(cuptiActivityRegisterTimestampCallback)
SIM_DOES_NOTHING(cuptiActivitySetAttribute)

SIM_EXPORT int cuptiGetResultString(int status, const char **text) {
    *text = status == 0 ? "CUPTI_SUCCESS" : "CUPTI_ERROR_UNKNOWN";
    return 0;
}

SIM_EXPORT int cuptiGetVersion(uint32_t *version) {
    *version = 130000;
    return 0;
}

SIM_EXPORT int cuptiGetCallbackName(int domain, uint32_t callback, const char **name) {
    *name = "unknown";
    return 0;
}
